// Package informer is client-go's shared informer, with its objects held packed.
//
// client-go's own informer runs inside. A transform puts a small handle into its
// store in place of each object, and each way out turns the handle back.
package informer

import (
	"context"
	"maps"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/object"
)

// expireEvery is how often the pool is told the time.
const expireEvery = 5 * time.Second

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
	// objectType is the one that the API sends.
	objectType reflect.Type
	started    atomic.Bool
}

// pack takes over a new informer, with its map of index functions.
func pack(inner cache.SharedIndexInformer, example runtime.Object) *packed {
	p := &packed{SharedIndexInformer: inner, objectType: reflect.TypeOf(example)}
	p.store = &store{Indexer: inner.GetIndexer(), pool: object.NewPool(object.Config{})}
	indexers := p.store.GetIndexers()
	maps.Copy(indexers, unpackingIndexers(indexers))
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
	var expiring sync.WaitGroup
	defer expiring.Wait()
	running, stop := context.WithCancel(ctx)
	defer stop()
	if !p.started.Swap(true) {
		expiring.Go(func() { wait.UntilWithContext(running, p.store.expire, expireEvery) })
	}
	p.SharedIndexInformer.RunWithContext(ctx)
}

// HasStarted is in no interface, but client-go's informer has it.
func (p *packed) HasStarted() bool { return p.started.Load() }

func (p *packed) GetStore() cache.Store     { return p.store }
func (p *packed) GetIndexer() cache.Indexer { return p.store }

func (p *packed) AddIndexers(indexers cache.Indexers) error {
	return p.SharedIndexInformer.AddIndexers(unpackingIndexers(indexers))
}

func (p *packed) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return p.SharedIndexInformer.AddEventHandler(unpackingHandler{handler})
}

func (p *packed) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, resync time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return p.SharedIndexInformer.AddEventHandlerWithResyncPeriod(unpackingHandler{handler}, resync)
}

func (p *packed) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, options cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	return p.SharedIndexInformer.AddEventHandlerWithOptions(unpackingHandler{handler}, options)
}

// unpackingHandler unpacks an event only when its turn has come, so a slow handler's queue stays packed.
type unpackingHandler struct{ handler cache.ResourceEventHandler }

func (h unpackingHandler) OnAdd(obj any, initial bool) { h.handler.OnAdd(toObject(obj), initial) }
func (h unpackingHandler) OnUpdate(old, obj any)       { h.handler.OnUpdate(toObject(old), toObject(obj)) }

func (h unpackingHandler) OnDelete(obj any) {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		tombstone.Obj = toObject(tombstone.Obj)
		obj = tombstone
	}
	h.handler.OnDelete(toObject(obj))
}
