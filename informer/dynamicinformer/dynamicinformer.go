// Package dynamicinformer is client-go's package of that name, with packed informers. To use it, change the import.
// It works with the fake client of k8s.io/client-go/dynamic/fake.
package dynamicinformer

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	clientgo "k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/dynamic/dynamiclister"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/informer/internal/generic"
	"github.com/freshet-io/freshet/internal/packed"
)

// DynamicSharedInformerFactory is an alias of client-go's interface.
type DynamicSharedInformerFactory = clientgo.DynamicSharedInformerFactory

// TweakListOptionsFunc is an alias of client-go's type.
type TweakListOptionsFunc = clientgo.TweakListOptionsFunc

var kind = generic.Kind{
	Example: &unstructured.Unstructured{},
	NewLister: func(from cache.Indexer, resource schema.GroupVersionResource) cache.GenericLister {
		return dynamiclister.NewRuntimeObjectShim(dynamiclister.New(from, resource))
	},
}

// factory prefers the methods of generic.Factory. client-go's factory is embedded one level deeper, and supplies the rest.
type factory struct {
	*generic.Factory
	inner
}

type inner struct{ DynamicSharedInformerFactory }

// NewDynamicSharedInformerFactory returns a factory for all namespaces.
func NewDynamicSharedInformerFactory(client dynamic.Interface, resync time.Duration) DynamicSharedInformerFactory {
	return NewFilteredDynamicSharedInformerFactory(client, resync, metav1.NamespaceAll, nil)
}

// NewFilteredDynamicSharedInformerFactory returns a factory for one namespace. An empty namespace means all namespaces.
// tweak may be nil.
func NewFilteredDynamicSharedInformerFactory(client dynamic.Interface, resync time.Duration, namespace string, tweak TweakListOptionsFunc) DynamicSharedInformerFactory {
	own := clientgo.NewFilteredDynamicSharedInformerFactory(client, resync, namespace, tweak)
	return factory{kind.NewFactory(own), inner{own}}
}

// NewFilteredDynamicInformer returns an informer without a factory. The caller runs and stops it.
func NewFilteredDynamicInformer(client dynamic.Interface, resource schema.GroupVersionResource, namespace string, resync time.Duration, indexers cache.Indexers, tweak TweakListOptionsFunc) informers.GenericInformer {
	return kind.Pack(clientgo.NewFilteredDynamicInformer(client, resource, namespace, resync, packed.CloneIndexers(indexers), tweak), resource)
}
