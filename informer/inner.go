package informer

// This file stands between client-go's informer and its store.
//
// client-go hands out a sync or a resync in the order of a map. A controller that lists a namespace for each
// object then jumps between namespaces, and has to unpack each of them again and again. In the order
// of namespace and name, one namespace is done before the next, and is unpacked once.

import (
	"cmp"
	"slices"

	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/object"
)

// innerStore is the store as client-go's informer sees it. It has handles, and only that informer calls it, from one goroutine at a time.
type innerStore struct {
	cache.Indexer
	pool *object.Pool

	// first is for the handlers that are added before the start. It is nil after the first sync.
	first *firstSync
	// hasFound says that a Get has found an object. Before the first sync, that is one which a user has put in.
	hasFound bool
}

// firstSync has the objects of the first sync in order, if client-go is to announce each of them as an add.
type firstSync struct{ sorted []any }

// Get is how client-go tells an add from an update.
func (s *innerStore) Get(obj any) (any, bool, error) {
	held, exists, err := s.Indexer.Get(obj)
	s.hasFound = s.hasFound || exists
	return held, exists, err
}

// List is called for a resync, and for a handler that is added late.
func (s *innerStore) List() []any { return sortByName(s.Indexer.List()) }

// Replace is called for each sync, before any handler hears of it.
func (s *innerStore) Replace(objects []any, resourceVersion string) error {
	if s.first != nil && !s.hasFound {
		s.first.sorted = sortByName(slices.Clone(objects))
	}
	s.first = nil
	for _, held := range s.Indexer.List() {
		if old := valueOf(held); old != nil {
			s.pool.Retire(old)
		}
	}
	return s.Indexer.Replace(objects, resourceVersion)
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
	held, _, _ := s.Indexer.Get(obj) // Without a key, nothing is replaced.
	if old, successor := valueOf(held), valueOf(obj); old != nil && old != successor {
		s.pool.Replace(old, successor)
	}
}

// sortByName keeps the order of a key's versions, as a list may have several.
func sortByName(objects []any) []any {
	slices.SortStableFunc(objects, func(a, b any) int {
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
