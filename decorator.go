package freshet

// This file alone depends on the shapes of generic.StorageDecorator and
// storage.Interface, which change between Kubernetes releases.

import (
	"errors"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/etcd3"
)

// Decorator returns a replacement for registry.StorageWithCacher. It never
// waits for etcd: each cache fills in the background.
//
// The labels and fields of declared indexers and triggers are always indexed.
// Any other that selectors ask for is indexed on demand.
func Decorator(opts ...Option) generic.StorageDecorator {
	o := newOptions(opts)
	return func(config *storagebackend.ConfigForResource, prefix string, _ func(runtime.Object) (string, error),
		newObject, _ func() runtime.Object, attrs apistorage.AttrFunc, triggers apistorage.IndexerFuncs, indexers *cache.Indexers,
	) (apistorage.Interface, factory.DestroyFunc, error) {
		if o.err != nil {
			return nil, nil, o.err
		}
		store, err := etcd3.Open(config, etcd3.Resource{Prefix: prefix, New: newObject, CatchUpRevisions: o.catchUp})
		if err != nil {
			return nil, nil, err
		}
		cached, err := cacher.New(cacher.Config{
			Backend:        store,
			Features:       store.Features(),
			ResourcePrefix: prefix,
			New:            newObject,
			GetAttrs:       attrs,
			GroupResource:  config.GroupResource,
			HistoryWindow:  config.EventsHistoryWindow,
			HistoryBytes:   o.historyBytes,
			PrivateObjects: o.private.Has(config.GroupResource),
			Indexes:        declared(triggers, indexers),
			DecodedObjects: o.decoded.Has(config.GroupResource),
			Memory:         o.memory,
			// As upstream has it, a get must notice that a key service is down or a key is gone.
			ConsistentGets: config.Transformer == nil,
		})
		if err != nil {
			store.Close()
			return nil, nil, err
		}
		return cached, func() {
			cached.Close()
			store.Close()
		}, nil
	}
}

// declared returns the names of a registry's indexes. Their functions are not
// needed: an index must agree with the attributes that selectors see.
func declared(triggers apistorage.IndexerFuncs, indexers *cache.Indexers) (names []string) {
	for field := range triggers {
		names = append(names, apistorage.FieldIndex(field))
	}
	if indexers != nil {
		names = slices.AppendSeq(names, maps.Keys(*indexers))
	}
	return names
}

// uncached replaces generic.UndecoratedStorage.
func uncached(config *storagebackend.ConfigForResource, prefix string, _ func(runtime.Object) (string, error),
	newObject, _ func() runtime.Object, _ apistorage.AttrFunc, _ apistorage.IndexerFuncs, _ *cache.Indexers,
) (apistorage.Interface, factory.DestroyFunc, error) {
	store, err := etcd3.Open(config, etcd3.Resource{Prefix: prefix, New: newObject})
	if err != nil {
		return nil, nil, err
	}
	return store, store.Close, nil
}

// Wrap returns a getter that puts every resource on Freshet, and leaves the
// other options as they are. A resource whose watch cache is switched off gets
// Freshet's etcd store without a cache.
//
// A CRD server has a second getter to wrap: ExtraConfig.CRDRESTOptionsGetter.
func Wrap(getter generic.RESTOptionsGetter, opts ...Option) generic.RESTOptionsGetter {
	return wrapped{getter, Decorator(opts...)}
}

type wrapped struct {
	getter generic.RESTOptionsGetter
	cached generic.StorageDecorator
}

func (w wrapped) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	if w.getter == nil {
		return generic.RESTOptions{}, errors.New("freshet.Wrap was given no getter: call it after the etcd options are applied")
	}
	opts, err := w.getter.GetRESTOptions(resource, example)
	if err != nil {
		return opts, err
	}
	// The watch cache flags leave no other trace than the choice of function.
	code := func(d generic.StorageDecorator) uintptr { return reflect.ValueOf(d).Pointer() }
	switch code(opts.Decorator) {
	case code(generic.UndecoratedStorage), code(uncached):
		opts.Decorator = uncached
	default:
		opts.Decorator = w.cached
	}
	return opts, nil
}
