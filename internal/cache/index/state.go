package index

import (
	"iter"
	"slices"
	"unsafe"

	"github.com/google/btree"

	"github.com/freshet-io/freshet/internal/object"
	"github.com/freshet-io/freshet/storage"
)

// degree trades the depth of a seek against the bytes that each write copies.
const degree = 16

// State is a cache's content at one revision. It never changes, so any
// goroutine may read it, for as long as it likes.
//
// Invariant: bad has exactly the entries with a Fault, bytes is the sum of all
// sizes, and each index agrees with entries.
type State struct {
	entries *btree.BTreeG[*Entry]
	// bad is kept apart because no index can find its entries.
	bad     *btree.BTreeG[*Entry]
	indexes []*Index
	bytes   int64
}

// Builder is the state being written. One goroutine owns it.
type Builder struct{ State }

// NewBuilder returns an empty builder.
func NewBuilder() *Builder {
	byKey := func(a, b *Entry) bool { return a.Key < b.Key }
	return &Builder{State{entries: btree.NewG(degree, byKey), bad: btree.NewG(degree, byKey)}}
}

// Set puts e at key or, if e is nil, removes the key. It returns what was there.
func (b *Builder) Set(key string, e *Entry) (old *Entry) {
	if e == nil {
		old, _ = b.entries.Delete(at(key))
	} else {
		old, _ = b.entries.ReplaceOrInsert(e)
		b.bytes += int64(e.Size)
	}
	if old != nil {
		b.bytes -= int64(old.Size)
		if old.Fault != nil {
			b.bad.Delete(old)
		}
	}
	if e != nil && e.Fault != nil {
		b.bad.ReplaceOrInsert(e)
	}
	for _, index := range b.indexes {
		index.Replace(old, e)
	}
	return old
}

// Freeze returns the builder's content, in constant time.
func (b *Builder) Freeze() *State {
	s := &State{entries: b.entries.Clone(), bad: b.bad.Clone(), bytes: b.bytes, indexes: slices.Clone(b.indexes)}
	for i, index := range s.indexes {
		s.indexes[i] = &Index{index.Attribute, index.tree.Clone(), index.usage}
	}
	return s
}

func at(key string) *Entry { return &Entry{Stamp: storage.Stamp{Key: key}} }

// Len counts the entries, bad ones included.
func (s *State) Len() int { return s.entries.Len() }

// MeanSize is the mean stored size of the entries, or zero.
func (s *State) MeanSize() int64 { return s.bytes / int64(max(1, s.Len())) }

// BadLen counts the bad entries.
func (s *State) BadLen() int { return s.bad.Len() }

// Get returns the entry at key, or nil.
func (s *State) Get(key string) *Entry {
	e, _ := s.entries.Get(at(key))
	return e
}

// WithoutIndexes returns the same content, for the history to keep. With
// its indexes, an old state would keep the nodes of each index alive too.
func (s *State) WithoutIndexes() *State {
	if len(s.indexes) == 0 {
		return s
	}
	return &State{entries: s.entries, bad: s.bad, bytes: s.bytes}
}

// WriteHeap is the memory of the tree's nodes that a write copies, and an older state keeps alive.
func (s *State) WriteHeap() int64 {
	const leaf, inner = 320, 600
	heap := int64(leaf)
	for entries := s.Len(); entries >= 2*degree; entries /= degree {
		heap += inner
	}
	return heap
}

// treeHeap is the memory of a tree's nodes, which are about half full.
func treeHeap(items int, size uintptr) int64 {
	const nodePerItem = 5
	return int64(items) * (2*int64(size) + nodePerItem)
}

// Heap is the memory of the tree and its entries, without their objects. It looks at each.
func (s *State) Heap() int64 {
	heap := treeHeap(s.Len(), unsafe.Sizeof(&Entry{}))
	s.entries.Ascend(func(e *Entry) bool {
		heap += e.ownHeap()
		return true
	})
	return heap
}

// Values yields the value of each entry that has one.
func (s *State) Values(yield func(*object.Value) bool) {
	s.entries.Ascend(func(e *Entry) bool { return e.Fault != nil || yield(&e.Value) })
}

// All yields the entries of r in key order, starting at from.
func (s *State) All(r storage.Range, from string) iter.Seq[*Entry] { return ascend(s.entries, r, from) }

// Bad is All for the bad entries.
func (s *State) Bad(r storage.Range, from string) iter.Seq[*Entry] { return ascend(s.bad, r, from) }

func ascend(tree *btree.BTreeG[*Entry], r storage.Range, from string) iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		if tree.Len() == 0 {
			return
		}
		// If the last key lies in the range, so does each one before it, and the
		// walk need not touch their memory.
		if last, _ := tree.Max(); r.Contains(last.Key) {
			tree.AscendGreaterOrEqual(at(max(from, r.Key)), yield)
			return
		}
		tree.AscendGreaterOrEqual(at(max(from, r.Key)), func(e *Entry) bool { return r.Contains(e.Key) && yield(e) })
	}
}
