package freshet

import (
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
	"github.com/freshet-io/freshet/internal/door"
)

// Wrap returns a getter that puts every resource on Freshet. One whose watch
// cache is switched off gets Freshet's etcd store without a cache.
//
// A CRD server has a second getter to wrap: ExtraConfig.CRDRESTOptionsGetter.
func Wrap(getter generic.RESTOptionsGetter, opts ...Option) generic.RESTOptionsGetter {
	return door.Getter{Inner: getter, Cached: Decorator(opts...), Uncached: uncached}
}

// Decorator returns a replacement for registry.StorageWithCacher. It never
// waits for etcd: each cache fills in the background.
func Decorator(opts ...Option) generic.StorageDecorator {
	var o options
	for _, apply := range opts {
		apply(&o)
	}
	return func(config *storagebackend.ConfigForResource, prefix string, _ generic.CacheKeyFunc, _ apistorage.ReverseKeyFunc,
		newObject, _ func() runtime.Object, attrs apistorage.AttrFunc, triggers apistorage.IndexerFuncs, indexers *cache.Indexers,
	) (apistorage.Interface, factory.DestroyFunc, error) {
		if config == nil {
			return nil, nil, errNoConfig
		}
		cached, store, destroy, err := o.door.Open(door.Resource{
			Config: compressed(config), Prefix: prefix, New: newObject, Attrs: attrs, Triggers: triggers, Indexers: indexers,
			HistoryEvents: max(0, config.WatchCacheMaxEvents),
			// Compression needs no key, so it does not count as a transformer here.
			ConsistentGets: config.Transformer == nil && utilfeature.DefaultFeatureGate.Enabled(features.ConsistentGetFromCache),
		})
		if err != nil {
			return nil, nil, err
		}
		return newCachedStore(cached, store), destroy, nil
	}
}

var errNoConfig = errors.New("a store needs a storage config")

// uncached replaces generic.UndecoratedStorage.
func uncached(config *storagebackend.ConfigForResource, prefix string, _ generic.CacheKeyFunc, identify apistorage.ReverseKeyFunc,
	newObject, _ func() runtime.Object, _ apistorage.AttrFunc, _ apistorage.IndexerFuncs, _ *cache.Indexers,
) (apistorage.Interface, factory.DestroyFunc, error) {
	if config == nil {
		return nil, nil, errNoConfig
	}
	store, err := etcd3.Open(compressed(config), etcd3.Resource{Prefix: prefix, New: newObject})
	if err != nil {
		return nil, nil, err
	}
	return newRawStore(store, newObject, identify), store.Close, nil
}

// compressed returns a config that writes by the resource's rule. It reads
// compressed values whatever that is, since another server may have written them.
func compressed(config *storagebackend.ConfigForResource) *storagebackend.ConfigForResource {
	own := *config
	if own.Transformer == nil {
		own.Transformer = identity.NewEncryptCheckTransformer()
	}
	own.Transformer = compression.WithCompression(own.Transformer, own.CompressionRule, own.GroupResource)
	return &own
}
