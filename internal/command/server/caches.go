package server

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"
)

// cachePatience is how long a compaction waits for the caches. One that is
// overtaken is rebuilt, which costs less than a store that refuses writes.
const cachePatience = 2 * time.Second

// caches knows the server's open stores, so that a compaction can wait for them.
// Anyone may call its methods.
type caches struct {
	mu   sync.Mutex
	open map[*openCache]struct{}
}

type openCache struct {
	store     apistorage.Interface
	prefix    string
	newObject func() runtime.Object
}

func newCaches() *caches { return &caches{open: map[*openCache]struct{}{}} }

func (c *caches) add(one *openCache) (remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open[one] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.open, one)
	}
}

// await returns once every cache has reached a revision, or has had its time.
func (c *caches) await(ctx context.Context, revision int64) {
	c.mu.Lock()
	open := slices.Collect(maps.Keys(c.open))
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, cachePatience)
	defer cancel()
	opts := apistorage.GetOptions{ResourceVersion: strconv.FormatInt(revision, 10), IgnoreNotFound: true}
	var reads sync.WaitGroup
	for _, one := range open {
		// A read at a revision waits for it. No object can have this name.
		reads.Go(func() { _ = one.store.Get(ctx, one.prefix+"/%", opts, one.newObject()) })
	}
	reads.Wait()
}

// trackingGetter adds the stores that are built through it to caches.
type trackingGetter struct {
	getter generic.RESTOptionsGetter
	caches *caches
}

func (g trackingGetter) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	opts, err := g.getter.GetRESTOptions(resource, example)
	if err != nil {
		return opts, err
	}
	build := opts.Decorator
	opts.Decorator = func(config *storagebackend.ConfigForResource, prefix string, key func(runtime.Object) (string, error),
		newObject, newList func() runtime.Object, attrs apistorage.AttrFunc, triggers apistorage.IndexerFuncs, indexers *cache.Indexers,
	) (apistorage.Interface, factory.DestroyFunc, error) {
		store, destroy, err := build(config, prefix, key, newObject, newList, attrs, triggers, indexers)
		if err != nil {
			return nil, nil, err
		}
		remove := g.caches.add(&openCache{store: store, prefix: prefix, newObject: newObject})
		return store, func() {
			remove()
			destroy()
		}, nil
	}
	return opts, nil
}
