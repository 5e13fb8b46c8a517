package packed

// This file keeps an index for each label that lists have asked for.
//
// client-go's own indexes do not fit: they cannot tell which of two is narrower, and each value takes a map.

import (
	"cmp"
	"iter"
	"strings"
	"sync"

	"github.com/google/btree"
	"k8s.io/client-go/tools/cache"
)

// maxIndexes bounds what indexes cost each event. Their memory follows the labels that objects have.
const maxIndexes = 64

// labeledStore is client-go's store, with indexes by label. Any goroutine may use it.
//
// Invariant: an index has an entry for each object with its label. It has others only if a user has edited an object in place.
type labeledStore struct {
	cache.Indexer
	// seesAllWrites is false if client-go's informer could not be given this store. Then no index is made.
	seesAllWrites bool

	// mu is held during each write, so that no reader finds the store and an index apart.
	mu      sync.RWMutex
	indexes map[string]labelIndex
}

// labelIndex is in the order of value and key, so one seek finds a value in a namespace, or in all.
type labelIndex struct{ tree *btree.BTreeG[labelEntry] }

type labelEntry struct{ value, key string }

func byValueThenKey(a, b labelEntry) bool {
	if order := cmp.Compare(a.value, b.value); order != 0 {
		return order < 0
	}
	return a.key < b.key
}

// find yields the entries that have one of some values, and whose keys have a prefix.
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

// addIndex does nothing if the label has one, or if there is no room.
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

// mayIndex is called under the lock.
func (s *labeledStore) mayIndex(label string) bool {
	_, exists := s.indexes[label]
	return s.seesAllWrites && !exists && len(s.indexes) < maxIndexes
}

// held returns nil if the store lacks the key.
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

// Replace drops the indexes. Lists bring back those that are still in use.
func (s *labeledStore) Replace(objects []any, resourceVersion string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.indexes = nil
	return s.Indexer.Replace(objects, resourceVersion)
}

// write calls apply, which changes the keys of some objects, and has the indexes follow.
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

// reindex takes nil for an object that is missing.
func (s *labeledStore) reindex(key string, old, current any) {
	oldLabels, currentLabels := labelsOf(old), labelsOf(current)
	// Only a handle's labels are sure to be those that were indexed.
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
