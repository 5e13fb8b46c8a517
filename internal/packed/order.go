package packed

// This file puts the events of a sync in order.
//
// client-go delivers a sync or a resync in map order. A controller that lists a namespace for each object then jumps between
// namespaces, and unpacks each namespace many times. If the events are sorted by namespace and name, each namespace is
// unpacked once.
//
// client-go fixes the order of a sync's events before it calls the store's Replace, so the sorted objects are swapped in
// when a handler is called. Updates and adds need different means. An update carries the old object that the store's Get
// returned, so relist returns a slot there and fills it later. An add carries nothing from the store, so firstSync gives
// each handler the sorted list.

import (
	"cmp"
	"slices"
	"sync"

	"k8s.io/client-go/tools/cache"
)

// firstSync gives the sorted objects of the first sync to the handlers that were added before it. It is safe for concurrent
// use.
type firstSync struct {
	mu      sync.Mutex
	waiting map[cache.ResourceEventHandlerRegistration]*unpackingHandler
	over    bool
}

// await makes a handler wait for the first sync. The handler must already be registered with client-go's informer. Otherwise
// the sync could pass between the two steps, and the handler would get a stale list.
func (f *firstSync) await(registration cache.ResourceEventHandlerRegistration, handler *unpackingHandler) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.over {
		return
	}
	if f.waiting == nil {
		f.waiting = map[cache.ResourceEventHandlerRegistration]*unpackingHandler{}
	}
	f.waiting[registration] = handler
}

func (f *firstSync) forget(registration cache.ResourceEventHandlerRegistration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.waiting, registration)
}

// leaveUnsorted is called when client-go finds an object in the store. Before the first sync, only a user can have put the
// object there. The initial adds then do not match the objects of the sync one to one, so they cannot be swapped.
func (f *firstSync) leaveUnsorted() { f.end() }

// handOut gives the waiting handlers the sorted objects. After the first sync, no handler is waiting.
func (f *firstSync) handOut(objects []any) {
	waiting := f.end()
	if len(waiting) == 0 {
		return
	}
	sorted := sortByName(slices.Clone(objects))
	for _, handler := range waiting {
		handler.firstSync = sorted
	}
}

func (f *firstSync) end() map[cache.ResourceEventHandlerRegistration]*unpackingHandler {
	f.mu.Lock()
	defer f.mu.Unlock()
	waiting := f.waiting
	f.waiting, f.over = nil, true
	return waiting
}

// relist has a slot for each packed object that a later sync finds unchanged, in client-go's order. client-go treats all
// these updates as resyncs, and sends them to the same handlers, so the updates can swap places.
type relist []*relistSlot

// relistSlot takes the place of the old object in an update.
type relistSlot struct {
	// handle is the real old object. client-go compares its resource version with that of the new object.
	*handle
	// event is what the handlers get in place of the update.
	event unchanged
}

// unchanged is an update whose two handles have the same resource version.
type unchanged struct{ old, relisted *handle }

// slotFor returns a new slot if obj is a second handle for the version in held. Otherwise it returns held.
func (r *relist) slotFor(held, obj any) any {
	old, _ := held.(*handle)
	relisted, _ := obj.(*handle)
	if old == nil || relisted == nil || old == relisted || old.version() != relisted.version() {
		return held
	}
	slot := &relistSlot{old, unchanged{old, relisted}}
	*r = append(*r, slot)
	return slot
}

func (r relist) sort() {
	events := make([]unchanged, len(r))
	for i, slot := range r {
		events[i] = slot.event
	}
	slices.SortFunc(events, func(a, b unchanged) int { return compareNames(a.old, b.old) })
	for i, slot := range r {
		slot.event = events[i]
	}
}

// sortByName is stable, because a list may have several versions of one key.
func sortByName(objects []any) []any {
	slices.SortStableFunc(objects, compareNames)
	return objects
}

func compareNames(a, b any) int {
	first, second := nameOf(a), nameOf(b)
	if first.Namespace != second.Namespace {
		return cmp.Compare(first.Namespace, second.Namespace)
	}
	return cmp.Compare(first.Name, second.Name)
}

func nameOf(held any) cache.ObjectName {
	if h, ok := held.(*handle); ok {
		return cache.NewObjectName(h.namespace(), h.name())
	}
	name, _ := cache.ObjectToName(held) // An object without a name may stand anywhere.
	return name
}
