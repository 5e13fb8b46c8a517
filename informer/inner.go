package informer

// This file stands between client-go's informer and its store.
//
// client-go hands out a sync or a resync in the order of a map. A controller that lists a namespace for each
// object then jumps between namespaces, and has to unpack each of them again and again. In the order
// of their keys, as after a LIST, one namespace is done before the next, and is unpacked once.

import (
	"cmp"
	"slices"
	"sync"

	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/object"
)

// innerStore is the store as client-go's informer sees it. It has handles, and only that informer calls it.
type innerStore struct {
	cache.Indexer
	pool *object.Pool

	// mu guards early.
	mu sync.Mutex
	// early has the handlers that were added before the start. It is emptied at the first sync.
	early []*unpackingHandler
}

// List is called for a resync, and for a handler that is added late.
func (s *innerStore) List() []any { return sortByKey(s.Indexer.List()) }

// Replace is called for each sync, before any handler hears of it.
func (s *innerStore) Replace(objects []any, resourceVersion string) error {
	replaced := s.Indexer.List()
	for _, old := range replaced {
		s.retire(old)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// Only then is each object an add.
	if len(replaced) == 0 && len(s.early) > 0 {
		sorted := sortByKey(slices.Clone(objects))
		for _, handler := range s.early {
			handler.initial = sorted
		}
	}
	s.early = nil
	return s.Indexer.Replace(objects, resourceVersion)
}

func (s *innerStore) addEarly(handler *unpackingHandler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.early = append(s.early, handler)
}

func (s *innerStore) Update(obj any) error {
	s.retireOld(obj)
	return s.Indexer.Update(obj)
}

func (s *innerStore) Delete(obj any) error {
	s.retireOld(obj)
	return s.Indexer.Delete(obj)
}

// Transaction implements cache.TransactionStore.
func (s *innerStore) Transaction(changes ...cache.Transaction) *cache.TransactionError {
	for _, change := range changes {
		s.retireOld(change.Object)
	}
	return s.Indexer.(cache.TransactionStore).Transaction(changes...)
}

// retireOld retires the version that obj replaces. In a resync, that is obj itself, which stays.
func (s *innerStore) retireOld(obj any) {
	held, _, _ := s.Get(obj) // Without a key, nothing is replaced.
	if old, ok := held.(*handle); ok && obj != old {
		s.retire(old)
	}
}

func (s *innerStore) retire(held any) {
	if h, ok := held.(*handle); ok {
		s.pool.Retire(&h.Value)
	}
}

func sortByKey(objects []any) []any {
	slices.SortFunc(objects, func(a, b any) int {
		first, second := nameOf(a), nameOf(b)
		if first.Namespace != second.Namespace {
			return cmp.Compare(first.Namespace, second.Namespace)
		}
		return cmp.Compare(first.Name, second.Name)
	})
	return objects
}

func nameOf(held any) cache.ObjectName {
	if h, ok := held.(*handle); ok {
		return cache.NewObjectName(h.namespace(), h.name())
	}
	name, _ := cache.ObjectToName(held) // An object without a name may stand anywhere.
	return name
}
