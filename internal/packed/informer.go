// Package packed is client-go's shared informer, with its objects held packed.
//
// client-go's own informer does the work. A transform puts a small handle into its store in place of each object. The
// wrappers of the store, the handlers and the index functions turn each handle back into an object.
package packed

import (
	"maps"
	"reflect"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/kube/generated"
	"github.com/freshet-io/freshet/internal/object"
)

// informer overrides each method of client-go's informer through which an object passes.
type informer struct {
	cache.SharedIndexInformer
	store *store
	inner *innerStore
	// objectType is the type that the API sends.
	objectType reflect.Type
	// transform points to the user's transform, which may be nil.
	transform atomic.Pointer[cache.TransformFunc]
}

// Pack turns an informer that has not started into a packed informer, and keeps its transform. Pack edits the informer's map
// of index functions, so pass a user's map through CloneIndexers first.
func Pack(inner cache.SharedIndexInformer, example runtime.Object) cache.SharedIndexInformer {
	p := &informer{SharedIndexInformer: inner, objectType: reflect.TypeOf(example)}
	labeled := &labeledStore{Indexer: inner.GetIndexer()}
	p.store = &store{labeledStore: labeled, pool: object.NewPool(object.Config{Informer: true})}
	p.inner = &innerStore{Indexer: labeled, pool: p.store.pool}
	if own := generated.Field[cache.Indexer](inner, "indexer"); own != nil {
		*own, labeled.seesAllWrites = p.inner, true
	}
	if source := generated.Field[cache.ListerWatcher](inner, "listerWatcher"); source != nil && !comparesObjects() {
		*source = newPackingSource(*source, p.toStored)
	}
	var transform cache.TransformFunc
	if own := generated.Field[cache.TransformFunc](inner, "transform"); own != nil {
		transform = *own
	}
	indexers := p.store.GetIndexers()
	maps.Copy(indexers, p.store.unpackingIndexers(indexers))
	_ = p.SetTransform(transform) // It fails only once the informer runs.
	return p
}

// CloneIndexers returns a copy that Pack may edit. The result is never nil.
func CloneIndexers(indexers cache.Indexers) cache.Indexers {
	own := cache.Indexers{}
	maps.Copy(own, indexers)
	return own
}

// IsPacked reports whether an informer is packed, or wraps a packed informer.
func IsPacked(informer cache.SharedInformer) bool {
	_, is := informer.GetStore().(*store)
	return is
}

func (p *informer) SetTransform(transform cache.TransformFunc) error {
	err := p.SharedIndexInformer.SetTransform(p.toStored)
	if err == nil {
		p.transform.Store(&transform)
	}
	return err
}

// toStored is the transform that client-go calls. It runs the user's transform, and packs the result.
func (p *informer) toStored(obj any) (any, error) {
	switch done := obj.(type) {
	case *handle:
		return obj, nil // client-go transforms the objects of a watch-list a second time.
	case *listedItem:
		return done.stored, nil
	}
	transform := *p.transform.Load()
	if transform == nil {
		return p.toHandle(obj), nil
	}
	result, err := transform(obj)
	if err != nil {
		return nil, err
	}
	return p.toHandle(result), nil
}

// HasStarted is not part of the interface, but callers can assert it on client-go's informer.
func (p *informer) HasStarted() bool {
	started, known := generated.Inside(p.SharedIndexInformer).(interface{ HasStarted() bool })
	return known && started.HasStarted()
}

func (p *informer) GetStore() cache.Store     { return p.store }
func (p *informer) GetIndexer() cache.Indexer { return p.store }

func (p *informer) AddIndexers(indexers cache.Indexers) error {
	return p.SharedIndexInformer.AddIndexers(p.store.unpackingIndexers(indexers))
}

func (p *informer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return p.AddEventHandlerWithOptions(handler, cache.HandlerOptions{})
}

func (p *informer) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, resync time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return p.AddEventHandlerWithOptions(handler, cache.HandlerOptions{ResyncPeriod: &resync})
}

func (p *informer) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, options cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	unpacking := &unpackingHandler{handler: handler, store: p.store}
	registration, err := p.SharedIndexInformer.AddEventHandlerWithOptions(unpacking, options)
	if err == nil {
		p.inner.first.await(registration, unpacking)
	}
	return registration, err
}

func (p *informer) RemoveEventHandler(registration cache.ResourceEventHandlerRegistration) error {
	err := p.SharedIndexInformer.RemoveEventHandler(registration)
	if err == nil {
		p.inner.first.forget(registration)
	}
	return err
}
