package freshet

import (
	"crypto/rand"
	"errors"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/registry/generic"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/apiserver/pkg/storage/value/compression"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/wrap"
)

// Wrap returns a getter that puts every resource on Freshet. A resource whose watch cache is
// switched off gets Freshet's etcd store without a cache.
//
// Only upstream's own storage decorators are replaced. A resource with another decorator keeps
// that decorator, and the log names the resource.
//
// A CRD server has a second getter to wrap: ExtraConfig.CRDRESTOptionsGetter.
func Wrap(getter generic.RESTOptionsGetter, opts ...Option) generic.RESTOptionsGetter {
	monitor.AnnounceOn()
	return newGetter(getter, unwrap(opts))
}

func newGetter(inner generic.RESTOptionsGetter, opts []wrap.Option) wrap.Getter {
	o := wrap.NewOptions(opts)
	// The resources of one getter are on one network, so they may share connections through an egress dialer.
	o.Egress = rand.Text()
	beside := func(upstream generic.StorageDecorator) generic.StorageDecorator { return shadowed(o, upstream) }
	return wrap.Getter{Inner: inner, Cached: cached(o), Uncached: uncached(o.Egress), Shadowed: beside, HasOptions: len(opts) > 0}
}

// Decorator returns a replacement for registry.StorageWithCacher. It never
// waits for etcd: each cache fills in the background.
func Decorator(opts ...Option) generic.StorageDecorator {
	monitor.AnnounceOn()
	return cached(wrap.NewOptions(unwrap(opts)))
}

func cached(o *wrap.Options) generic.StorageDecorator {
	return func(config *storagebackend.ConfigForResource, prefix string, _ generic.CacheKeyFunc, _ apistorage.ReverseKeyFunc,
		newObject, _ func() runtime.Object, attrs apistorage.AttrFunc, triggers apistorage.IndexerFuncs, indexers *cache.Indexers,
	) (apistorage.Interface, factory.DestroyFunc, error) {
		if config == nil {
			return nil, nil, errNoConfig
		}
		front, store, destroy, err := o.Open(wrap.Resource{
			Config: compressed(config), Prefix: prefix, New: newObject, Attrs: attrs, Triggers: triggers, Indexers: indexers,
			HistoryEvents: max(0, config.WatchCacheMaxEvents),
			// Compression needs no key, so it does not count as a transformer here.
			ConsistentGets: config.Transformer == nil && utilfeature.DefaultFeatureGate.Enabled(features.ConsistentGetFromCache),
		})
		if err != nil {
			return nil, nil, err
		}
		return newCachedStore(front, store), destroy, nil
	}
}

var errNoConfig = errors.New("a store needs a storage config")

// shadowed puts a shadow beside the storage that upstream builds.
func shadowed(o *wrap.Options, upstream generic.StorageDecorator) generic.StorageDecorator {
	return func(config *storagebackend.ConfigForResource, prefix string, key generic.CacheKeyFunc, identify apistorage.ReverseKeyFunc,
		newObject, newList func() runtime.Object, attrs apistorage.AttrFunc, triggers apistorage.IndexerFuncs, indexers *cache.Indexers,
	) (apistorage.Interface, factory.DestroyFunc, error) {
		store, destroy, err := upstream(config, prefix, key, identify, newObject, newList, attrs, triggers, indexers)
		if err == nil {
			store, destroy = o.Shadow(store, destroy, wrap.Resource{
				Config: compressed(config), Prefix: prefix, New: newObject, NewList: newList, Key: key, Attrs: attrs, Triggers: triggers, Indexers: indexers,
				HistoryEvents: max(0, config.WatchCacheMaxEvents),
			})
		}
		return store, destroy, err
	}
}

// uncached replaces generic.UndecoratedStorage.
func uncached(egress string) generic.StorageDecorator {
	return func(config *storagebackend.ConfigForResource, prefix string, _ generic.CacheKeyFunc, identify apistorage.ReverseKeyFunc,
		newObject, _ func() runtime.Object, _ apistorage.AttrFunc, _ apistorage.IndexerFuncs, _ *cache.Indexers,
	) (apistorage.Interface, factory.DestroyFunc, error) {
		if config == nil {
			return nil, nil, errNoConfig
		}
		store, err := etcd3.Open(compressed(config), etcd3.Resource{Prefix: prefix, New: newObject, Egress: egress})
		if err != nil {
			return nil, nil, err
		}
		return newRawStore(store, newObject, identify), store.Close, nil
	}
}

// compressed returns a config that writes by the resource's compression rule. It reads
// compressed values under any rule, because another server may have written them.
func compressed(config *storagebackend.ConfigForResource) *storagebackend.ConfigForResource {
	own := *config
	if own.Transformer == nil {
		own.Transformer = identity.NewEncryptCheckTransformer()
	}
	own.Transformer = compression.WithCompression(own.Transformer, own.CompressionRule, own.GroupResource)
	return &own
}
