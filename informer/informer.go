// Package informer is client-go's shared informer, with its objects held packed.
//
// client-go's own informer runs inside. A transform puts a small handle into its
// store in place of each object, and each way out turns the handle back.
package informer

import (
	"context"
	"maps"
	"reflect"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/kube/generated"
	"github.com/freshet-io/freshet/internal/object"
)

// New is cache.NewSharedIndexInformer for a packed informer. It suits controller-runtime as it is:
//
//	manager.Options{Cache: cache.Options{NewInformer: informer.New}}
func New(source cache.ListerWatcher, example runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
	own := cache.Indexers{}
	maps.Copy(own, indexers)
	return pack(cache.NewSharedIndexInformer(source, example, resync, own), example)
}

// packed overrides each method of client-go's informer through which an object passes.
type packed struct {
	cache.SharedIndexInformer
	store *store
	inner *innerStore
	// objectType is the one that the API sends.
	objectType reflect.Type
	started    atomic.Bool
}

// pack takes over a new informer, with its map of index functions.
func pack(inner cache.SharedIndexInformer, example runtime.Object) *packed {
	p := &packed{SharedIndexInformer: inner, objectType: reflect.TypeOf(example)}
	p.store = &store{Indexer: inner.GetIndexer(), pool: object.NewPool(object.Config{Informer: true})}
	p.inner = &innerStore{Indexer: p.store.Indexer, pool: p.store.pool}
	generated.ReplaceStore(inner, cache.Indexer(p.inner))
	indexers := p.store.GetIndexers()
	maps.Copy(indexers, p.store.unpackingIndexers(indexers))
	_ = p.SetTransform(nil) // It fails only once the informer runs.
	return p
}

func (p *packed) SetTransform(transform cache.TransformFunc) error {
	return p.SharedIndexInformer.SetTransform(func(obj any) (any, error) {
		// client-go transforms the objects of a watch-list a second time.
		if _, done := obj.(*handle); done {
			return obj, nil
		}
		if transform == nil {
			return p.toHandle(obj), nil
		}
		result, err := transform(obj)
		if err != nil {
			return nil, err
		}
		return p.toHandle(result), nil
	})
}

func (p *packed) Run(stop <-chan struct{}) { p.RunWithContext(wait.ContextForChannel(stop)) }

func (p *packed) RunWithContext(ctx context.Context) {
	p.started.Store(true)
	p.SharedIndexInformer.RunWithContext(ctx)
}

// HasStarted is in no interface, but client-go's informer has it.
func (p *packed) HasStarted() bool { return p.started.Load() }

func (p *packed) GetStore() cache.Store     { return p.store }
func (p *packed) GetIndexer() cache.Indexer { return p.store }

func (p *packed) AddIndexers(indexers cache.Indexers) error {
	return p.SharedIndexInformer.AddIndexers(p.store.unpackingIndexers(indexers))
}

func (p *packed) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return p.AddEventHandlerWithOptions(handler, cache.HandlerOptions{})
}

func (p *packed) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, resync time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return p.AddEventHandlerWithOptions(handler, cache.HandlerOptions{ResyncPeriod: &resync})
}

func (p *packed) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, options cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	unpacking := &unpackingHandler{handler: handler, store: p.store}
	registration, err := p.SharedIndexInformer.AddEventHandlerWithOptions(unpacking, options)
	if err == nil {
		p.inner.first.await(registration, unpacking)
	}
	return registration, err
}

func (p *packed) RemoveEventHandler(registration cache.ResourceEventHandlerRegistration) error {
	err := p.SharedIndexInformer.RemoveEventHandler(registration)
	if err == nil {
		p.inner.first.forget(registration)
	}
	return err
}
