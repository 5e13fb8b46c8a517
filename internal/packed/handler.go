package packed

import (
	"k8s.io/client-go/tools/cache"
)

// unpackingHandler unpacks an object just before it calls the user's handler, so a slow handler's queue stays packed.
type unpackingHandler struct {
	handler cache.ResourceEventHandler
	store   *store
	// firstSync holds the objects of the first sync that the handler has yet to get, sorted by name. It is empty for a
	// handler that was added after the first sync.
	firstSync []any
}

// OnAdd replaces each object of the first sync with the next object in sorted order. This is safe because client-go calls
// OnAdd once for each object of the sync, with no other event in between.
func (h *unpackingHandler) OnAdd(obj any, initial bool) {
	if initial && len(h.firstSync) > 0 {
		obj, h.firstSync = h.firstSync[0], h.firstSync[1:]
		if len(h.firstSync) == 0 {
			h.firstSync = nil // An empty slice still holds its array.
		}
	}
	h.handler.OnAdd(h.store.toObject(obj), initial)
}

func (h *unpackingHandler) OnUpdate(old, obj any) {
	if slot, ok := old.(*relistSlot); ok {
		old, obj = slot.event.old, slot.event.relisted
	}
	if resynced := valueOf(obj); resynced != nil && resynced == valueOf(old) {
		same := h.store.pool.Resync(resynced)
		h.handler.OnUpdate(same, same)
		return
	}
	h.handler.OnUpdate(h.store.toObject(old), h.store.toObject(obj))
}

func (h *unpackingHandler) OnDelete(obj any) {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		tombstone.Obj = h.store.toObject(tombstone.Obj)
		obj = tombstone
	}
	h.handler.OnDelete(h.store.toObject(obj))
}
