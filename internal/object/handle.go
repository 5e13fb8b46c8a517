package object

import (
	"encoding/json"
	"strconv"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// handle is one watcher's view of a Value. The first edit gives the handle a private copy. Like any API object, it is not
// safe for concurrent edits.
//
// Each event of each watcher allocates a handle, so it has only two words.
type handle struct {
	value *Value
	*mode
}

// mode says how a handle shows its value. It never changes.
type mode struct {
	pool *Pool
	// goneAt, unless zero, is the revision to show in place of the value's own.
	goneAt int64
	origin Origin
	// unselected means that the object no longer matches the watch's selector, but still exists.
	unselected bool
	// hooked means that edits to the results of getters must show in the event.
	hooked bool

	private runtime.Object
}

var (
	_ runtime.CacheableObject = (*handle)(nil)
	_ metav1.Object           = (*handle)(nil)
)

// Origin says where an event comes from.
type Origin uint8

// The origins of events.
const (
	// Live is an event that came while its watch was open.
	Live Origin = iota
	// Replayed is an event from before the watch opened, or the initial event of a watch on one key.
	Replayed
	// Initial is one of the initial events of a range.
	Initial
	origins
)

// Event says which event a handle is for.
type Event struct {
	Origin Origin
	// GoneAt is the revision of a DELETED event, and zero for other events. All DELETED events of a value have the same
	// revision.
	GoneAt int64
	// Unselected marks a DELETED event whose object still exists.
	Unselected bool
}

// Handle returns an object for one event. v's object must have metadata.
func (p *Pool) Handle(v *Value, event Event) runtime.Object {
	if event.GoneAt == 0 {
		return &handle{v, &p.modes[event.Origin]}
	}
	return &handle{v, &mode{pool: p, origin: event.Origin, goneAt: event.GoneAt, unselected: event.Unselected}}
}

// ForHook turns an event's object into what upstream shows a registry's hook:
// a wrapper for a live write, and a plain object for all else.
func ForHook(obj runtime.Object) runtime.Object {
	o, isHandle := obj.(*handle)
	switch {
	case !isHandle:
		return obj
	case o.origin != Live || o.unselected:
		return o.GetObject()
	}
	o.hook()
	return o
}

func (o *handle) hook() {
	hooked := *o.mode
	hooked.hooked = true
	o.mode = &hooked
}

// CopyFor returns a plain object for one event, which the caller may edit.
func (v *Value) CopyFor(event Event) runtime.Object {
	obj := v.Copy()
	if event.GoneAt != 0 {
		metadata, _ := meta.Accessor(obj) // A value's object has metadata.
		metadata.SetResourceVersion(strconv.FormatInt(event.GoneAt, 10))
	}
	return obj
}

func (o *handle) GetObject() runtime.Object {
	if o.private != nil {
		return o.private.DeepCopyObject()
	}
	return o.value.CopyFor(Event{GoneAt: o.goneAt})
}

func (o *handle) DeepCopyObject() runtime.Object {
	clone := *o
	if o.private != nil {
		clone.makePrivate()
	}
	clone.hook()
	return &clone
}

// makePrivate gives the handle a copy of what it shows.
func (o *handle) makePrivate() {
	own := *o.mode
	own.private = o.GetObject()
	own.goneAt = 0
	o.mode = &own
}

// MarshalJSON keeps the handle from turning into "{}" in a log or a test.
func (o *handle) MarshalJSON() ([]byte, error) { return json.Marshal(o.GetObject()) }

func (o *handle) GetObjectKind() schema.ObjectKind { return o }

func (o *handle) GroupVersionKind() schema.GroupVersionKind {
	return o.look().GetObjectKind().GroupVersionKind()
}

func (o *handle) SetGroupVersionKind(kind schema.GroupVersionKind) {
	if kind != o.GroupVersionKind() {
		o.write()
		o.private.GetObjectKind().SetGroupVersionKind(kind)
	}
}

func (o *handle) GetResourceVersion() string {
	if o.goneAt != 0 {
		return strconv.FormatInt(o.goneAt, 10)
	}
	return o.read().GetResourceVersion()
}

func (o *handle) read() metav1.Object {
	accessor, _ := meta.Accessor(o.look()) // Handle demands metadata.
	return accessor
}

func (o *handle) write() metav1.Object {
	if o.private == nil {
		o.makePrivate()
	}
	return o.read()
}

// lend returns a part of the metadata that the caller may edit. The edit shows in the event in the cases where upstream
// gives the caller its own object.
func lend[T any](o *handle, get func(metav1.Object) T, clone func(T) T) T {
	if o.hooked || o.private != nil || o.origin != Live {
		return get(o.write())
	}
	return clone(get(o.read()))
}
