// Package controllercache is controller-runtime's cache on packed informers, with indexes for lists by label.
//
//	mgr, err := manager.New(config, manager.Options{NewCache: controllercache.New})
//
// All of cache.Options work as before, and reads give what controller-runtime's own cache does.
package controllercache

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/freshet-io/freshet/informer"
)

// New is a cache.NewCacheFunc. If options has a NewInformer of its own, that should call informer.New.
// Its lists are then split only if config has informer.SplitLists, as that sets rules for list functions.
//
// A list by label unpacks only its matches, and uses indexes as informer.List does. With a field selector on one field,
// the field's index is used in their place. With several fields, all objects that have the first are unpacked.
//
// The informers' informer.Stats are in controller-runtime's metrics, as freshet_informer_*.
func New(config *rest.Config, options cache.Options) (cache.Cache, error) {
	if err := registerMetrics(); err != nil {
		return nil, fmt.Errorf("registering the metrics of packed informers: %w", err)
	}
	c := &selectingCache{}
	newInformer, types := options.NewInformer, cmp.Or(options.Scheme, scheme.Scheme)
	if newInformer == nil {
		newInformer = informer.New
		config, options.HTTPClient = splitting(config, options.HTTPClient)
	}
	options.NewInformer = func(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		return &cacheInformer{newInformer(source, example, resync, indexers), &c.queries, seriesOf(example, types)}
	}
	var err error
	if c.Cache, err = cache.New(config, options); err != nil {
		return nil, err
	}
	return c, nil
}

// splitting returns copies that split lists. httpClient may be nil.
func splitting(config *rest.Config, httpClient *http.Client) (*rest.Config, *http.Client) {
	config = rest.CopyConfig(config)
	config.Wrap(informer.SplitLists)
	if httpClient != nil {
		httpClient = new(*httpClient)
		httpClient.Transport = informer.SplitLists(cmp.Or(httpClient.Transport, http.DefaultTransport))
	}
	return config, httpClient
}

// selectingCache is controller-runtime's, which still routes each read, copies its results and reports its errors.
type selectingCache struct {
	cache.Cache
	queries queries
}

func (c *selectingCache) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	options := (&client.ListOptions{}).ApplyOptions(opts)
	end := c.queries.begin(options)
	defer end()
	return c.Cache.List(ctx, list, options)
}

func (c *selectingCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	return asMade(c.Cache.GetInformer(ctx, obj, opts...))
}

func (c *selectingCache) GetInformerForKind(ctx context.Context, kind schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	return asMade(c.Cache.GetInformerForKind(ctx, kind, opts...))
}

// asMade returns what NewInformer has, with all of its methods.
func asMade(i cache.Informer, err error) (cache.Informer, error) {
	if wrapped, ok := i.(*cacheInformer); ok {
		return wrapped.SharedIndexInformer, err
	}
	return i, err
}

// NeedLeaderElection has a manager start the cache on each replica, if a program adds it as a runnable.
func (*selectingCache) NeedLeaderElection() bool { return false }

// cacheInformer is an informer as controller-runtime's cache sees it.
type cacheInformer struct {
	toolscache.SharedIndexInformer
	queries *queries
	series  series
}

func (i *cacheInformer) GetIndexer() toolscache.Indexer {
	return queryIndexer{i.SharedIndexInformer.GetIndexer(), i.queries}
}

// RunWithContext is how controller-runtime runs an informer, until that is removed or the cache stops.
func (i *cacheInformer) RunWithContext(ctx context.Context) {
	running.add(i)
	defer running.remove(i)
	i.SharedIndexInformer.RunWithContext(ctx)
}
