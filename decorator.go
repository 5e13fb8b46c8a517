package freshet

// This file alone depends on the shapes of generic.StorageDecorator and
// storage.Interface, which change between Kubernetes releases.

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/internal/door"
)

// hooked are the resources of kube-apiserver whose registries have a Decorator hook.
var hooked = []schema.GroupResource{{Resource: "services"}, {Resource: "persistentvolumeclaims"}}

// Decorator returns a replacement for registry.StorageWithCacher. It never
// waits for etcd: each cache fills in the background.
//
// The labels and fields of declared indexers and triggers are always indexed.
// Any other that selectors ask for is indexed on demand.
func Decorator(opts ...Option) generic.StorageDecorator {
	var o options
	WithPrivateObjects(hooked...)(&o)
	for _, apply := range opts {
		apply(&o)
	}
	return func(config *storagebackend.ConfigForResource, prefix string, _ func(runtime.Object) (string, error),
		newObject, _ func() runtime.Object, attrs apistorage.AttrFunc, triggers apistorage.IndexerFuncs, indexers *cache.Indexers,
	) (apistorage.Interface, factory.DestroyFunc, error) {
		cached, _, destroy, err := o.door.Open(door.Resource{
			Config: config, Prefix: prefix, New: newObject, Attrs: attrs, Triggers: triggers, Indexers: indexers,
			// As upstream has it, a get must notice that a key service is down or a key is gone.
			ConsistentGets: config != nil && config.Transformer == nil,
		})
		if err != nil {
			return nil, nil, err
		}
		return cached, destroy, nil
	}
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
	return door.Getter{Inner: getter, Cached: Decorator(opts...), Uncached: uncached}
}
