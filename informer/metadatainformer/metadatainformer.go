// Package metadatainformer is client-go's package of that name, with packed informers. To use it, change the import.
// It works with the fake client of k8s.io/client-go/metadata/fake.
package metadatainformer

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/metadata"
	clientgo "k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/metadata/metadatalister"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/informer/internal/generic"
	"github.com/freshet-io/freshet/internal/packed"
)

// SharedInformerFactory is an alias of client-go's interface.
type SharedInformerFactory = clientgo.SharedInformerFactory

// SharedInformerOption is an alias of client-go's type.
type SharedInformerOption = clientgo.SharedInformerOption

// TweakListOptionsFunc is an alias of client-go's type.
type TweakListOptionsFunc = clientgo.TweakListOptionsFunc

var kind = generic.Kind{
	Example: &metav1.PartialObjectMetadata{},
	NewLister: func(from cache.Indexer, resource schema.GroupVersionResource) cache.GenericLister {
		return metadatalister.NewRuntimeObjectShim(metadatalister.New(from, resource))
	},
}

// factory prefers the methods of generic.Factory. client-go's factory is embedded one level deeper, and supplies the rest.
type factory struct {
	*generic.Factory
	inner
}

type inner struct{ SharedInformerFactory }

func pack(own SharedInformerFactory) SharedInformerFactory {
	return factory{kind.NewFactory(own), inner{own}}
}

// WithTransform sets the transform of all the factory's informers.
func WithTransform(transform cache.TransformFunc) SharedInformerOption {
	return clientgo.WithTransform(transform)
}

// NewSharedInformerFactory returns a factory for all namespaces.
func NewSharedInformerFactory(client metadata.Interface, resync time.Duration) SharedInformerFactory {
	return pack(clientgo.NewSharedInformerFactory(client, resync))
}

// NewFilteredSharedInformerFactory returns a factory for one namespace. An empty namespace means all namespaces. tweak may
// be nil.
func NewFilteredSharedInformerFactory(client metadata.Interface, resync time.Duration, namespace string, tweak TweakListOptionsFunc) SharedInformerFactory {
	return pack(clientgo.NewFilteredSharedInformerFactory(client, resync, namespace, tweak))
}

// NewSharedInformerFactoryWithOptions returns a factory with options from this package or from client-go's.
func NewSharedInformerFactoryWithOptions(client metadata.Interface, resync time.Duration, options ...SharedInformerOption) SharedInformerFactory {
	return pack(clientgo.NewSharedInformerFactoryWithOptions(client, resync, options...))
}

// NewFilteredMetadataInformer returns an informer without a factory. The caller runs and stops it.
func NewFilteredMetadataInformer(client metadata.Interface, resource schema.GroupVersionResource, namespace string, resync time.Duration, indexers cache.Indexers, tweak TweakListOptionsFunc) informers.GenericInformer {
	return kind.Pack(clientgo.NewFilteredMetadataInformer(client, resource, namespace, resync, packed.CloneIndexers(indexers), tweak), resource)
}
