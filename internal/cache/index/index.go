package index

import (
	"cmp"
	"iter"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/google/btree"

	"github.com/freshet-io/freshet/storage"
)

const (
	// probeLength is how far two indexes are compared to choose the better.
	probeLength = 128
	// worthIndexing is how many entries a read must skip before it asks for an index.
	worthIndexing = 256
)

// Index orders the entries that have an attribute by its value, then by key.
// A seek therefore serves a namespace or a page as well as a whole resource.
// Its owner changes it, and readers get a frozen copy with each State.
//
// Invariant: tree has exactly those entries of its state for which Lookup finds a value.
type Index struct {
	Attribute
	tree *btree.BTreeG[indexed]
	// All copies of the index share its usage.
	usage *usage
}

type usage struct {
	// last is in Unix seconds.
	last atomic.Int64
	// count is the number of all uses, and taken is how many of them TakeUses has reported.
	count, taken atomic.Int64
}

type indexed struct {
	value string
	entry *Entry
}

func byValueThenKey(a, b indexed) bool {
	if order := cmp.Compare(a.value, b.value); order != 0 {
		return order < 0
	}
	return a.entry.Key < b.entry.Key
}

// Build indexes a state.
func Build(s *State, a Attribute, now time.Time) *Index {
	index := &Index{Attribute: a, usage: &usage{}, tree: btree.NewG(degree, byValueThenKey)}
	index.usage.last.Store(now.Unix())
	s.entries.Ascend(func(e *Entry) bool {
		index.Replace(nil, e)
		return true
	})
	return index
}

// Replace accounts for a change to one key. Either entry may be nil.
func (x *Index) Replace(old, e *Entry) {
	before, had := old.Lookup(x.Attribute)
	after, has := e.Lookup(x.Attribute)
	if had && (!has || before != after) {
		x.tree.Delete(indexed{before, old})
	}
	if has {
		x.tree.ReplaceOrInsert(indexed{after, e})
	}
}

// LastUsed is when a read last chose the index.
func (x *Index) LastUsed() time.Time { return time.Unix(x.usage.last.Load(), 0) }

// TakeUses counts the reads that have chosen the index since the last call.
func (x *Index) TakeUses() int64 {
	count := x.Uses()
	return count - x.usage.taken.Swap(count)
}

// Uses counts all reads that have chosen the index.
func (x *Index) Uses() int64 { return x.usage.count.Load() }

// Heap is the index's memory.
func (x *Index) Heap() int64 { return treeHeap(x.tree.Len(), unsafe.Sizeof(indexed{})) }

// Indexes returns the state's indexes.
func (s *State) Indexes() []*Index { return s.indexes }

// Index returns the index on a, or nil.
func (s *State) Index(a Attribute) *Index {
	if i := slices.IndexFunc(s.indexes, func(x *Index) bool { return x.Attribute == a }); i >= 0 {
		return s.indexes[i]
	}
	return nil
}

// Add takes over an index that agrees with the builder's content.
func (b *Builder) Add(x *Index) { b.indexes = append(b.indexes, x) }

// Drop removes the index on a.
func (b *Builder) Drop(a Attribute) {
	b.indexes = slices.DeleteFunc(b.indexes, func(x *Index) bool { return x.Attribute == a })
}

// one yields the entries of r that have the given value, starting at from.
func (x *Index) one(value string, r storage.Range, from string) iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		x.tree.AscendGreaterOrEqual(indexed{value, at(max(from, r.Key))}, func(i indexed) bool {
			return i.value == value && r.Contains(i.entry.Key) && yield(i.entry)
		})
	}
}

// find merges the entries of several values into key order.
func (x *Index) find(values []string, r storage.Range, from string) iter.Seq[*Entry] {
	if len(values) == 1 {
		return x.one(values[0], r, from)
	}
	return func(yield func(*Entry) bool) {
		// heads has the next entry of each value. The least key comes last.
		var heads []indexed
		seek := func(value, from string) {
			for e := range x.one(value, r, from) {
				i, _ := slices.BinarySearchFunc(heads, e.Key, func(h indexed, key string) int { return cmp.Compare(key, h.entry.Key) })
				heads = slices.Insert(heads, i, indexed{value, e})
				return
			}
		}
		for _, value := range values {
			seek(value, from)
		}
		for len(heads) > 0 {
			next := heads[len(heads)-1]
			heads = heads[:len(heads)-1]
			if !yield(next.entry) {
				return
			}
			seek(next.value, next.entry.Key+"\x00")
		}
	}
}

// Query is one read of a state. The caller has checked for bad entries.
type Query struct {
	storage.Range
	From     string
	Selector *Selector

	// Run sets the fields below.

	// Index names the index that was used. It is empty after a plain scan.
	Index string
	// Examined counts the entries that the selector was tried on.
	Examined int
	// Passed counts the examined entries that did not match.
	Passed int
	// Wanted has the attributes on which an index would have saved work.
	Wanted []Attribute
}

// Run visits the matching entries in key order, until visit returns false.
func (q *Query) Run(s *State, visit func(*Entry) bool) error {
	for e := range q.candidates(s) {
		q.Examined++
		e = q.Selector.Shown(e)
		matches, err := q.Selector.Matches(e)
		if err != nil {
			return err
		}
		if !matches {
			q.Passed++
			continue
		}
		if !visit(e) {
			break
		}
	}
	for _, term := range q.Selector.Terms {
		if q.Wasteful() && s.Index(term.Attribute) == nil {
			q.Wanted = append(q.Wanted, term.Attribute)
		}
	}
	return nil
}

// Wasteful reports whether a query that has run has skipped many entries.
func (q *Query) Wasteful() bool { return q.Passed >= worthIndexing }

// candidates yields what the narrowest index finds or, without one, the whole range.
func (q *Query) candidates(s *State) iter.Seq[*Entry] {
	best := s.All(q.Range, q.From)
	if q.Selector.access.Stubs && s.BadLen() > 0 {
		return best // No index has the stubs.
	}
	fewest := probeLength + 1
	var chosen *Index
	for _, term := range q.Selector.Terms {
		x := s.Index(term.Attribute)
		if x == nil || !q.Recursive {
			continue
		}
		found := x.find(term.Values, q.Range, q.From)
		count := 0
		// A lone term has no rival, so its entries need no counting.
		if len(q.Selector.Terms) > 1 {
			for range found {
				count++
				if count >= min(fewest, probeLength) {
					break
				}
			}
		}
		if count < fewest {
			best, fewest, chosen = found, count, x
		}
	}
	if chosen != nil {
		chosen.usage.last.Store(time.Now().Unix())
		chosen.usage.count.Add(1)
		q.Index = chosen.String()
	}
	return best
}
