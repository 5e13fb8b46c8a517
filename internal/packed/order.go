package packed

// This file puts the events of a sync in order.
//
// client-go hands out a sync or a resync in the order of a map. A controller that lists a namespace for each
// object then jumps between namespaces, and has to unpack each of them again and again. In the order
// of namespace and name, one namespace is done before the next, and is unpacked once.

import (
	"cmp"
	"slices"
	"sync"

	"k8s.io/client-go/tools/cache"
)

// firstSync gives the sorted objects of the first sync to the handlers that wait for it. Any goroutine may use it.
type firstSync struct {
	mu      sync.Mutex
	waiting map[cache.ResourceEventHandlerRegistration]*unpackingHandler
	over    bool
}

// await takes a handler that client-go's informer has already. Otherwise the sync could pass in between.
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

// leaveUnsorted is called when client-go finds an object in the store. Before the first sync, that is
// one which a user has put in. Then the handlers' initial adds are not one for each object of the sync.
func (f *firstSync) leaveUnsorted() { f.end() }

// handOut does nothing for a later sync.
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

// relist has a slot for each packed object that a later sync finds unchanged, in client-go's order.
// client-go takes all of those for resyncs, and so gives them to the same handlers. That lets them change places.
type relist []*relistSlot

// relistSlot stands for the old object of an update.
type relistSlot struct {
	// handle is that object, whose resource version client-go compares.
	*handle
	// event is what the handlers get in place of the update.
	event unchanged
}

// unchanged has two handles of one version.
type unchanged struct{ old, relisted *handle }

// slotFor returns held itself, unless obj is another handle of the same version.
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

// sortByName keeps the order of a key's versions, as a list may have several.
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
