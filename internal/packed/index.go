package packed

// This file keeps an index for each label that lists have asked for.
//
// client-go's own indexes will not do: they cannot tell which of two terms has fewer matches, and they take a map for each
// value.

import (
	"cmp"
	"iter"
	"strings"
	"sync"

	"github.com/google/btree"
	"k8s.io/client-go/tools/cache"
)

// maxIndexes bounds the time that each event spends on updating indexes. An index's memory grows only with the objects that
// have its label.
const maxIndexes = 64

// labeledStore is client-go's store, with indexes by label. It is safe for concurrent use.
//
// Invariant: an index has an entry for each object with its label. It has stale entries only if a user has edited an object
// in place.
type labeledStore struct {
	cache.Indexer
	// seesAllWrites is false if Pack could not install this store in client-go's informer. No index is built then.
	seesAllWrites bool

	// mu is held during each write, so that readers always see the store and the indexes agree.
	mu      sync.RWMutex
	indexes map[string]labelIndex
}

// labelIndex is sorted by label value and then by key, so one seek finds a value in one namespace or in all namespaces.
type labelIndex struct{ tree *btree.BTreeG[labelEntry] }

type labelEntry struct{ value, key string }

func byValueThenKey(a, b labelEntry) bool {
	if order := cmp.Compare(a.value, b.value); order != 0 {
		return order < 0
	}
	return a.key < b.key
}

// find yields the entries that have one of the values, and whose key starts with prefix.
func (x labelIndex) find(values []string, prefix string) iter.Seq[labelEntry] {
	return func(yield func(labelEntry) bool) {
		goOn := true
		for i := 0; i < len(values) && goOn; i++ {
			x.tree.AscendGreaterOrEqual(labelEntry{values[i], prefix}, func(entry labelEntry) bool {
				if entry.value != values[i] || !strings.HasPrefix(entry.key, prefix) {
					return false
				}
				goOn = yield(entry)
				return goOn
			})
		}
	}
}

// addIndex builds an index for the label, unless mayIndex forbids it.
func (s *labeledStore) addIndex(label string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.mayIndex(label) {
		return
	}
	const degree = 32
	index := labelIndex{btree.NewG(degree, byValueThenKey)}
	for _, key := range s.ListKeys() {
		if value, has := labelsOf(s.held(key)).Lookup(label); has {
			index.tree.ReplaceOrInsert(labelEntry{value, key})
		}
	}
	if s.indexes == nil {
		s.indexes = map[string]labelIndex{}
	}
	s.indexes[label] = index
}

// mayIndex reports whether the label can get a new index. The caller holds mu.
func (s *labeledStore) mayIndex(label string) bool {
	_, exists := s.indexes[label]
	return s.seesAllWrites && !exists && len(s.indexes) < maxIndexes
}

// held returns the handle or object that is stored under key, or nil.
func (s *labeledStore) held(key string) any {
	held, _, _ := s.GetByKey(key) // client-go's store never fails here.
	return held
}

func (s *labeledStore) Add(obj any) (err error) {
	s.write(func() { err = s.Indexer.Add(obj) }, obj)
	return err
}

func (s *labeledStore) Update(obj any) (err error) {
	s.write(func() { err = s.Indexer.Update(obj) }, obj)
	return err
}

func (s *labeledStore) Delete(obj any) (err error) {
	s.write(func() { err = s.Indexer.Delete(obj) }, obj)
	return err
}

// Transaction implements cache.TransactionStore.
func (s *labeledStore) Transaction(changes ...cache.Transaction) (err *cache.TransactionError) {
	objects := make([]any, len(changes))
	for i, change := range changes {
		objects[i] = change.Object
	}
	s.write(func() { err = s.Indexer.(cache.TransactionStore).Transaction(changes...) }, objects...)
	return err
}

// Replace drops the indexes. Later lists rebuild the indexes that they need.
func (s *labeledStore) Replace(objects []any, resourceVersion string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.indexes = nil
	return s.Indexer.Replace(objects, resourceVersion)
}

// write calls apply, which adds, updates or deletes the given objects, and then updates the indexes.
func (s *labeledStore) write(apply func(), objects ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.indexes) == 0 {
		apply()
		return
	}
	before := make(map[string]any, len(objects))
	for _, obj := range objects {
		if key, err := cache.DeletionHandlingMetaNamespaceKeyFunc(obj); err == nil {
			before[key] = s.held(key)
		}
	}
	apply()
	for key, old := range before {
		s.reindex(key, old, s.held(key))
	}
}

// reindex updates a key's index entries. old is nil for an add, and current is nil for a delete.
func (s *labeledStore) reindex(key string, old, current any) {
	oldLabels, currentLabels := labelsOf(old), labelsOf(current)
	// Skip unchanged labels only for handles. A user may have edited a decoded object's labels in place.
	if set, isHandle := oldLabels.(labelSet); isHandle && currentLabels == set {
		return
	}
	for label, index := range s.indexes {
		if value, had := oldLabels.Lookup(label); had {
			index.tree.Delete(labelEntry{value, key})
		}
		if value, has := currentLabels.Lookup(label); has {
			index.tree.ReplaceOrInsert(labelEntry{value, key})
		}
	}
}
