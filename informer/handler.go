package informer

import (
	"k8s.io/client-go/tools/cache"
)

// unpackingHandler unpacks an event only when its turn has come, so a slow handler's queue stays packed.
type unpackingHandler struct {
	handler cache.ResourceEventHandler
	store   *store
	// first is set for a handler that was added before the start, until it has had the first sync.
	first *firstSync
	added int
}

// OnAdd gives the objects of the first sync in their order. client-go calls it once for each of them, and for no other in between.
func (h *unpackingHandler) OnAdd(obj any, initial bool) {
	if initial && h.first != nil && h.added < len(h.first.sorted) {
		obj = h.first.sorted[h.added]
		h.added++
		if h.added == len(h.first.sorted) {
			h.first = nil
		}
	}
	h.handler.OnAdd(h.store.toObject(obj), initial)
}

func (h *unpackingHandler) OnUpdate(old, obj any) {
	h.handler.OnUpdate(h.store.toObject(old), h.store.toObject(obj))
}

func (h *unpackingHandler) OnDelete(obj any) {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		tombstone.Obj = h.store.toObject(tombstone.Obj)
		obj = tombstone
	}
	h.handler.OnDelete(h.store.toObject(obj))
}
