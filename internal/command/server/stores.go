package server

import (
	"context"
	"strconv"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/base/group"
)

// Stores knows the open stores on an etcd, so that a compaction can wait for their caches.
// The zero value is ready, and safe for concurrent use.
type Stores struct{ open group.Set[*Store] }

// Store is an open store.
type Store struct {
	apistorage.Interface
	// Destroy closes it.
	Destroy   func()
	prefix    string
	newObject func() runtime.Object
}

// Track adds the stores that are built through a getter. opened, unless nil, is called with each.
func (s *Stores) Track(getter generic.RESTOptionsGetter, opened func(*Store) error) generic.RESTOptionsGetter {
	return GetterFunc(func(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
		opts, err := getter.GetRESTOptions(resource, example)
		build := opts.Decorator
		opts.Decorator = func(config *storagebackend.ConfigForResource, prefix string, key func(runtime.Object) (string, error),
			newObject, newList func() runtime.Object, attrs apistorage.AttrFunc, triggers apistorage.IndexerFuncs, indexers *cache.Indexers,
		) (apistorage.Interface, factory.DestroyFunc, error) {
			built, destroy, err := build(config, prefix, key, newObject, newList, attrs, triggers, indexers)
			if err != nil {
				return nil, nil, err
			}
			store := &Store{Interface: built, prefix: prefix, newObject: newObject}
			remove := s.open.Add(store)
			store.Destroy = func() {
				remove()
				destroy()
			}
			if opened != nil {
				err = opened(store)
			}
			return built, store.Destroy, err
		}
		return opts, err
	})
}

// All returns the open stores.
func (s *Stores) All() []*Store { return s.open.Members() }

// AwaitRevision returns once every cache has reached a revision, or has failed to. A cache that failed is rebuilt
// after the compaction.
func (s *Stores) AwaitRevision(ctx context.Context, revision int64) {
	opts := apistorage.GetOptions{ResourceVersion: strconv.FormatInt(revision, 10), IgnoreNotFound: true}
	var reads sync.WaitGroup
	for _, store := range s.All() {
		// A read at a revision waits for it. No object can have this name.
		reads.Go(func() { _ = store.Get(ctx, store.prefix+"/%", opts, store.newObject()) })
	}
	reads.Wait()
}

// GetterFunc is a generic.RESTOptionsGetter.
type GetterFunc func(schema.GroupResource, runtime.Object) (generic.RESTOptions, error)

// GetRESTOptions calls f.
func (f GetterFunc) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	return f(resource, example)
}
