package cacher

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/delivery"
	"github.com/freshet-io/freshet/internal/serve"
)

// Get reads a copy of one object into out. Without a resource version it reads the backend,
// unless Config.ConsistentGets is set and several such calls are under way.
func (c *Cacher) Get(ctx context.Context, key string, opts apistorage.GetOptions, out runtime.Object) error {
	return c.server.Get(ctx, key, opts, out, func() error { return c.backend.Get(ctx, key, opts, out) })
}

// GetList reads the objects at or under key into list. Unless Config.PrivateObjects is set,
// an item shares its maps and slices with the cached object, as on upstream: do not edit them.
//
// A list that the cache cannot answer goes to the backend. While the cache is
// filling or lagging, a list may fail with 429 instead.
func (c *Cacher) GetList(ctx context.Context, key string, opts apistorage.ListOptions, list runtime.Object) error {
	delivery.ClaimList(ctx, &c.cache.Metrics.ListBytes)
	return c.server.List(ctx, serve.Query{Key: key, ListOptions: opts}, list)
}

// Watch reports the changes at or under key. Unless Config.PrivateObjects is set,
// the objects of ADDED, MODIFIED and DELETED events are
// runtime.CacheableObjects that also implement metav1.Object.
//
// Watch returns an error for a malformed request and for a 429. Any other failure arrives as an ERROR event.
func (c *Cacher) Watch(ctx context.Context, key string, opts apistorage.ListOptions) (watch.Interface, error) {
	req, err := request.ParseWatch(c.cache.ResourcePrefix, key, opts)
	if err != nil {
		return nil, err
	}
	if !c.cache.Root.Contains(req.Key) {
		return c.backend.Watch(ctx, key, opts)
	}
	q := serve.Query{Key: key, ListOptions: opts}
	q.OnInitialEvents = delivery.ClaimWatch(ctx, req.List, &c.cache.Metrics.WatchBytes)
	events, err := c.server.Watch(ctx, q)
	if err != nil || c.privateObjects {
		return events, err
	}
	return newHookAwareWatch(ctx, events), nil
}
