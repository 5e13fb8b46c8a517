package shared

import (
	"encoding/json"
	"io"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// object is one watcher's handle on a Value. Its first change makes it a
// private copy, which then shares nothing. Like any object, it is not safe for
// concurrent changes.
//
// Invariant: value is shared, and so is never changed, for as long as pool is set.
type object struct {
	value *Value
	// pool is nil once value is private.
	pool *Pool
}

var (
	_ runtime.CacheableObject = (*object)(nil)
	_ metav1.Object           = (*object)(nil)
)

// Handle returns an object for one event. v.Object must have object metadata.
func (p *Pool) Handle(v *Value) runtime.Object { return &object{value: v, pool: p} }

func (o *object) CacheEncode(id runtime.Identifier, encode func(runtime.Object, io.Writer) error, w io.Writer) error {
	if o.pool == nil {
		return encode(o.GetObject(), w)
	}
	return o.pool.encode(o.value, id, encode, w)
}

func (o *object) GetObject() runtime.Object { return o.value.Object.DeepCopyObject() }

func (o *object) DeepCopyObject() runtime.Object {
	if o.pool == nil {
		return &object{value: &Value{Object: o.GetObject()}}
	}
	return o.pool.Handle(o.value)
}

// MarshalJSON keeps the handle from turning into "{}" in a log or a test.
func (o *object) MarshalJSON() ([]byte, error) { return json.Marshal(o.value.Object) }

func (o *object) GetObjectKind() schema.ObjectKind { return o }

func (o *object) GroupVersionKind() schema.GroupVersionKind {
	return o.value.Object.GetObjectKind().GroupVersionKind()
}

func (o *object) SetGroupVersionKind(kind schema.GroupVersionKind) {
	if kind != o.GroupVersionKind() {
		o.write()
		o.value.Object.GetObjectKind().SetGroupVersionKind(kind)
	}
}

func (o *object) read() metav1.Object {
	accessor, _ := meta.Accessor(o.value.Object) // Handle demands metadata
	return accessor
}

func (o *object) write() metav1.Object {
	if o.pool != nil {
		o.value = &Value{Object: o.GetObject()}
		o.pool = nil
	}
	return o.read()
}
