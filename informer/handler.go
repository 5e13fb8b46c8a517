package informer

import (
	"k8s.io/client-go/tools/cache"
)

// unpackingHandler unpacks an event only when its turn has come, so a slow handler's queue stays packed.
type unpackingHandler struct {
	handler cache.ResourceEventHandler
	store   *store
	// initial, unless empty, has the objects of the first sync that are still to come, in the order of their keys.
	// client-go calls OnAdd once for each of them, before anything else, and each call takes the next.
	initial []any
}

func (h *unpackingHandler) OnAdd(obj any, initial bool) {
	if initial && len(h.initial) > 0 {
		obj, h.initial = h.initial[0], h.initial[1:]
	}
	if len(h.initial) == 0 {
		h.initial = nil // An empty rest would keep all of them alive.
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
