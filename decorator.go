package freshet

// This file alone depends on the shapes of generic.StorageDecorator and
// storage.Interface, which change between Kubernetes releases.

import (
	"crypto/rand"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/generic"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/wrap"
)

// Decorator returns a replacement for registry.StorageWithCacher. It never
// waits for etcd: each cache fills in the background.
//
// The labels and fields of declared indexers and triggers are always indexed.
// Any other label or field that selectors ask for is indexed on demand.
func Decorator(opts ...Option) generic.StorageDecorator {
	monitor.AnnounceOn()
	return cached(wrap.NewOptions(unwrap(opts)))
}

func cached(o *wrap.Options) generic.StorageDecorator {
	return func(config *storagebackend.ConfigForResource, prefix string, _ func(runtime.Object) (string, error),
		newObject, _ func() runtime.Object, attrs apistorage.AttrFunc, triggers apistorage.IndexerFuncs, indexers *cache.Indexers,
	) (apistorage.Interface, factory.DestroyFunc, error) {
		store, _, destroy, err := o.Open(wrap.Resource{
			Config: config, Prefix: prefix, New: newObject, Attrs: attrs, Triggers: triggers, Indexers: indexers,
			// As on upstream, a get must notice that a key service is down or a key is gone.
			ConsistentGets: config != nil && config.Transformer == nil,
		})
		if err != nil {
			return nil, nil, err
		}
		return store, destroy, nil
	}
}

// shadowed puts a shadow beside the storage that upstream builds.
func shadowed(o *wrap.Options, upstream generic.StorageDecorator) generic.StorageDecorator {
	return func(config *storagebackend.ConfigForResource, prefix string, key func(runtime.Object) (string, error),
		newObject, newList func() runtime.Object, attrs apistorage.AttrFunc, triggers apistorage.IndexerFuncs, indexers *cache.Indexers,
	) (apistorage.Interface, factory.DestroyFunc, error) {
		store, destroy, err := upstream(config, prefix, key, newObject, newList, attrs, triggers, indexers)
		if err == nil {
			store, destroy = o.Shadow(store, destroy, wrap.Resource{
				Config: config, Prefix: prefix, New: newObject, NewList: newList, Key: key, Attrs: attrs, Triggers: triggers, Indexers: indexers,
			})
		}
		return store, destroy, err
	}
}

// uncached replaces generic.UndecoratedStorage.
func uncached(egress string) generic.StorageDecorator {
	return func(config *storagebackend.ConfigForResource, prefix string, _ func(runtime.Object) (string, error),
		newObject, _ func() runtime.Object, _ apistorage.AttrFunc, _ apistorage.IndexerFuncs, _ *cache.Indexers,
	) (apistorage.Interface, factory.DestroyFunc, error) {
		store, err := etcd3.Open(config, etcd3.Resource{Prefix: prefix, New: newObject, Egress: egress})
		if err != nil {
			return nil, nil, err
		}
		return store, store.Close, nil
	}
}

// Wrap returns a getter that puts every resource on Freshet, and leaves the
// other options as they are. A resource whose watch cache is switched off gets
// Freshet's etcd store without a cache.
//
// Only upstream's own storage decorators are replaced. If the getter chooses another decorator
// for a resource, Wrap keeps that decorator and logs its name. To put Freshet under it,
// have it call [Decorator] with your options: those of Wrap do not reach it.
//
// Pass all options to one Wrap. A second Wrap around it changes nothing, and is an error if it has options.
//
// Freshet honours the storage config's prefix, codec, transformer, TLS, egress dialer, tracing, lease reuse,
// compaction interval and history window. The server's etcd health checks stay upstream's.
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
