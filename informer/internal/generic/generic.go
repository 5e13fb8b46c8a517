// Package generic packs the informers of client-go's dynamic and metadata factories.
package generic

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/packed"
)

// Kind is what differs between dynamic and metadata informers.
type Kind struct {
	Example   runtime.Object
	NewLister func(cache.Indexer, schema.GroupVersionResource) cache.GenericLister
}

// Pack turns an informer that has not started into a packed informer.
func (k Kind) Pack(inner informers.GenericInformer, resource schema.GroupVersionResource) informers.GenericInformer {
	result := packed.Pack(inner.Informer(), k.Example)
	return informer{result, k.NewLister(result.GetIndexer(), resource)}
}

type informer struct {
	informer cache.SharedIndexInformer
	lister   cache.GenericLister
}

func (i informer) Informer() cache.SharedIndexInformer { return i.informer }
func (i informer) Lister() cache.GenericLister         { return i.lister }

// Inner is client-go's factory, which makes and runs the informers.
type Inner interface {
	ForResource(schema.GroupVersionResource) informers.GenericInformer
	Start(stop <-chan struct{})
}

// Factory overrides the methods of client-go's factory that create or start informers. It is safe for concurrent use.
type Factory struct {
	kind  Kind
	inner Inner
	// mu keeps an informer from being started before it is packed.
	mu        sync.Mutex
	informers map[schema.GroupVersionResource]informers.GenericInformer
}

// NewFactory wraps a factory that has no informers yet.
func (k Kind) NewFactory(inner Inner) *Factory {
	return &Factory{kind: k, inner: inner, informers: map[schema.GroupVersionResource]informers.GenericInformer{}}
}

// ForResource returns the same packed informer for each call with a resource.
func (f *Factory) ForResource(resource schema.GroupVersionResource) informers.GenericInformer {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.informers[resource] == nil {
		f.informers[resource] = f.kind.Pack(f.inner.ForResource(resource), resource)
	}
	return f.informers[resource]
}

// Start starts the informers that have been asked for.
func (f *Factory) Start(stop <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.inner.Start(stop)
}

// StartWithContext is part of the factory interfaces since client-go v0.38.
func (f *Factory) StartWithContext(ctx context.Context) {
	inner, hasIt := f.inner.(interface{ StartWithContext(context.Context) })
	if !hasIt {
		f.Start(ctx.Done())
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	inner.StartWithContext(ctx)
}
