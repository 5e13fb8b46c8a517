// Package controllercache is controller-runtime's cache on packed informers, with indexes for lists by label.
//
//	mgr, err := manager.New(config, manager.Options{NewCache: controllercache.New})
//
// All cache.Options still apply, and reads return the same results as from controller-runtime's own cache. The package needs
// controller-runtime v0.25.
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

// New creates the cache. Use it as manager.Options.NewCache.
//
// A list by label unpacks only its matches, and uses indexes as [informer.List] does. A list with a field selector uses the
// field's index instead. If it selects on several fields, the cache unpacks every object that matches the first field. With
// client.MatchingFields, which is a map, any of the fields may be first.
//
// If you set options.NewInformer, your function must call [informer.New], or nothing is packed. New then does not add
// [informer.SplitLists] to config, because that is not safe for every list function. You may add it yourself.
//
// Each informer's [informer.Stats] appear in controller-runtime's metrics registry, as freshet_informer_*.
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

// splitting returns copies of config and httpClient that use informer.SplitLists. httpClient may be nil.
func splitting(config *rest.Config, httpClient *http.Client) (*rest.Config, *http.Client) {
	config = rest.CopyConfig(config)
	config.Wrap(informer.SplitLists)
	if httpClient != nil {
		httpClient = new(*httpClient)
		httpClient.Transport = informer.SplitLists(cmp.Or(httpClient.Transport, http.DefaultTransport))
	}
	return config, httpClient
}

// selectingCache passes label selectors on to the informers. controller-runtime's cache still routes each read, copies the
// results and reports errors.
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
	return unwrap(c.Cache.GetInformer(ctx, obj, opts...))
}

func (c *selectingCache) GetInformerForKind(ctx context.Context, kind schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	return unwrap(c.Cache.GetInformerForKind(ctx, kind, opts...))
}

// unwrap returns the informer that NewInformer created, because cacheInformer hides its optional methods.
func unwrap(i cache.Informer, err error) (cache.Informer, error) {
	if wrapped, ok := i.(*cacheInformer); ok {
		return wrapped.SharedIndexInformer, err
	}
	return i, err
}

// NeedLeaderElection makes a manager start the cache on every replica, if a program adds the cache as a runnable.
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

// RunWithContext reports the informer's metrics while it runs: until the informer is removed or the cache stops.
func (i *cacheInformer) RunWithContext(ctx context.Context) {
	running.add(i)
	defer running.remove(i)
	i.SharedIndexInformer.RunWithContext(ctx)
}
