package cacher

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/serve"
)

// Get reads a copy of one object into out. Without a resource version it reads
// the backend, unless the cache has ConsistentGets and several are under way.
func (c *Cacher) Get(ctx context.Context, key string, opts apistorage.GetOptions, out runtime.Object) error {
	return c.server.Get(ctx, key, opts, out, func() error { return c.backend.Get(ctx, key, opts, out) })
}

// GetList reads the objects at or under key into list. Unless the cache has
// PrivateObjects, an item shares its insides with the cached copy of that object, as upstream's does.
//
// What the cache cannot answer goes to the backend. While it fills or lags, a
// list may get 429 instead.
func (c *Cacher) GetList(ctx context.Context, key string, opts apistorage.ListOptions, list runtime.Object) error {
	return c.server.List(ctx, serve.Query{Key: key, ListOptions: opts}, list)
}

// Watch reports the changes at or under key. Unless the cache has
// PrivateObjects, the objects of ADDED, MODIFIED and DELETED events are
// runtime.CacheableObjects that also implement metav1.Object.
//
// A malformed request and a 429 come as errors, and anything else as an ERROR event.
func (c *Cacher) Watch(ctx context.Context, key string, opts apistorage.ListOptions) (watch.Interface, error) {
	r, err := request.ParseRange(c.cache.ResourcePrefix, key, opts.Recursive)
	if err != nil {
		return nil, err
	}
	if !c.cache.Root.Contains(r.Key) {
		return c.backend.Watch(ctx, key, opts)
	}
	return c.server.Watch(ctx, serve.Query{Key: key, ListOptions: opts})
}
