package shared

import (
	"encoding/json"
	"io"
	"strconv"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/freshet-io/freshet/internal/base/request"
)

// object is one watcher's handle on a Value. Its first change makes it a
// private copy, which then shares nothing. Like any object, it is not safe for
// concurrent changes.
//
// One is made for each event of each watcher, so it is kept to two words.
//
// Invariant: value is nil exactly if the mode has a private object.
type object struct {
	value *Value
	*mode
}

// mode says how a handle shows its value. It never changes.
type mode struct {
	pool *Pool
	// goneAt, unless zero, is the revision to show in place of the value's own.
	goneAt int64
	// initial says that it is of an initial event.
	initial bool

	private runtime.Object
}

func privateHandle(obj runtime.Object) object { return object{mode: &mode{private: obj}} }

var (
	_ runtime.CacheableObject = (*object)(nil)
	_ metav1.Object           = (*object)(nil)
)

// Event says which event a handle is for.
type Event struct {
	// Initial marks one of a watch's initial events.
	Initial bool
	// GoneAt is the revision of a DELETED event, and otherwise zero. A value has only one.
	GoneAt int64
}

// Handle returns an object for one event. v's object must have metadata.
func (p *Pool) Handle(v *Value, event Event) runtime.Object {
	switch {
	case event.GoneAt != 0:
		return &object{v, &mode{pool: p, goneAt: event.GoneAt}}
	case event.Initial:
		return &object{v, &p.initialMode}
	}
	return &object{v, &p.liveMode}
}

// CopyFor returns a plain object for one event, which is the caller's own.
func (v *Value) CopyFor(event Event) runtime.Object {
	obj := v.Copy()
	if event.GoneAt != 0 {
		_ = request.Versioner.UpdateObject(obj, uint64(event.GoneAt)) // It has metadata.
	}
	return obj
}

func (o *object) CacheEncode(id runtime.Identifier, encode encodeFunc, w io.Writer) error {
	if o.private != nil {
		return encode(o.GetObject(), w)
	}
	return o.pool.encode(o, id, encode, w)
}

func (o *object) GetObject() runtime.Object {
	if o.private != nil {
		return o.private.DeepCopyObject()
	}
	return o.value.CopyFor(Event{GoneAt: o.goneAt})
}

func (o *object) DeepCopyObject() runtime.Object {
	if o.private != nil {
		return new(privateHandle(o.GetObject()))
	}
	return new(*o)
}

// MarshalJSON keeps the handle from turning into "{}" in a log or a test.
func (o *object) MarshalJSON() ([]byte, error) { return json.Marshal(o.GetObject()) }

func (o *object) GetObjectKind() schema.ObjectKind { return o }

func (o *object) GroupVersionKind() schema.GroupVersionKind {
	return o.look().GetObjectKind().GroupVersionKind()
}

func (o *object) SetGroupVersionKind(kind schema.GroupVersionKind) {
	if kind != o.GroupVersionKind() {
		o.write()
		o.private.GetObjectKind().SetGroupVersionKind(kind)
	}
}

func (o *object) GetResourceVersion() string {
	if o.goneAt != 0 {
		return strconv.FormatInt(o.goneAt, 10)
	}
	return o.read().GetResourceVersion()
}

// look returns an object that must not be changed. It does not show goneAt.
func (o *object) look() runtime.Object {
	if o.private != nil {
		return o.private
	}
	return o.pool.read(o.value)
}

func (o *object) read() metav1.Object {
	accessor, _ := meta.Accessor(o.look()) // Handle demands metadata.
	return accessor
}

func (o *object) write() metav1.Object {
	if o.private == nil {
		*o = privateHandle(o.GetObject())
	}
	return o.read()
}
