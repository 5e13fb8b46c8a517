package packed

// This file intercepts the calls from client-go's informer to its store.

import (
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/object"
)

// innerStore is the store that client-go's informer uses. It holds handles. Only the informer calls it, from one goroutine
// at a time.
type innerStore struct {
	cache.Indexer
	pool   *object.Pool
	first  firstSync
	relist relist
}

// Get is how client-go tells an add from an update. The result reaches the handlers as the old object.
func (s *innerStore) Get(obj any) (any, bool, error) {
	held, exists, err := s.Indexer.Get(obj)
	if exists {
		s.first.leaveUnsorted()
		held = s.relist.slotFor(held, obj)
	}
	return held, exists, err
}

// List is called for a resync, and for a handler that is added after the start.
func (s *innerStore) List() []any {
	all := s.Indexer.List()
	if len(all) > 0 {
		s.first.leaveUnsorted()
	}
	return sortByName(all)
}

// Replace is called for each sync, after a Get of each object and before any handler is notified.
func (s *innerStore) Replace(objects []any, resourceVersion string) error {
	for _, held := range s.Indexer.List() {
		if old := valueOf(held); old != nil {
			s.pool.Retire(old)
		}
	}
	err := s.Indexer.Replace(objects, resourceVersion)
	s.first.handOut(objects)
	// If a key is listed twice, its events must keep their order.
	if len(s.relist) > 0 && len(s.ListKeys()) == len(objects) {
		s.relist.sort()
	}
	s.relist = nil
	return err
}

func (s *innerStore) Update(obj any) error {
	s.beginChange(obj)
	return s.Indexer.Update(obj)
}

func (s *innerStore) Delete(obj any) error {
	s.beginChange(obj)
	return s.Indexer.Delete(obj)
}

// Transaction implements cache.TransactionStore.
func (s *innerStore) Transaction(changes ...cache.Transaction) *cache.TransactionError {
	for _, change := range changes {
		s.beginChange(change.Object)
	}
	return s.Indexer.(cache.TransactionStore).Transaction(changes...)
}

// beginChange retires the version that obj replaces. In a resync, obj is the stored version, and nothing is retired.
func (s *innerStore) beginChange(obj any) {
	s.relist = nil // The earlier Gets were for single events, and not for a relist.

	held, _, _ := s.Indexer.Get(obj) // Without a key, nothing is replaced.
	if old, successor := valueOf(held), valueOf(obj); old != nil && old != successor {
		s.pool.Replace(old, successor)
	}
}
