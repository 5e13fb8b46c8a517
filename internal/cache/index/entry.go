// Package index holds a cache's objects in ordered, copy-on-write trees, and
// finds those that a selector matches.
package index

import (
	"context"
	"errors"
	"math"
	"strings"
	"unsafe"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/object"
	"github.com/freshet-io/freshet/storage"
)

// Entry is one version of one key. It never changes, so any goroutine may read it.
//
// Invariant: it has either an object with metadata or a Fault, never both.
type Entry struct {
	storage.Stamp
	object.Value
	Size   uint32
	Digest uint32
	// Fault is set for a bad entry, which has no object and no attributes.
	Fault *Fault

	attributes attributes
}

// Fault says why a value cannot be read.
type Fault struct {
	Err error
	// Retry is nil if the fault is permanent.
	Retry func(context.Context) storage.Item
	// stub is nil, or a good entry that has only the object's metadata.
	stub *Entry
}

// NewEntry makes an entry of an item, whose object must not change afterwards.
func NewEntry(item storage.Item, attrs apistorage.AttrFunc, pool *object.Pool) *Entry {
	e := &Entry{Stamp: item.Stamp, Size: uint32(min(item.Size, math.MaxInt32)), Digest: item.Digest}
	if item.Err != nil {
		e.Fault = &Fault{Err: item.Err, Retry: item.Retry}
		if known, ok := errors.AsType[*ConversionError](item.Err); ok && known.Stub != nil {
			e.Fault.stub = NewEntry(storage.Item{Stamp: item.Stamp, Object: known.Stub}, attrs, pool)
			pool.Retire(&e.Fault.stub.Value)
		}
		return e
	}
	labels, fields, err := attributesOf(item, attrs)
	var metadata metav1.Object
	if err == nil {
		metadata, err = meta.Accessor(item.Object)
	}
	if err != nil {
		e.Fault = &Fault{Err: &corrupt.ReadError{Step: corrupt.Match, Key: item.Key, Err: err}}
		return e
	}
	pool.Hold(&e.Value, object.Item{Object: item.Object, Shared: item.Shared, Size: item.Size})
	e.attributes = newAttributes(item.Key, labels, fields, string(metadata.GetUID()), metadata.GetNamespace())
	return e
}

// attributesOf calls the user's function, which may panic.
func attributesOf(item storage.Item, attrs apistorage.AttrFunc) (_ labels.Set, _ fields.Set, err error) {
	defer corrupt.Recover(item.Key, &err)
	return attrs(item.Object)
}

// Item undoes NewEntry. The caller owns the item's object. The item is nil if e is nil.
func (e *Entry) Item() *storage.Item {
	switch {
	case e == nil:
		return nil
	case e.Fault != nil:
		return &storage.Item{Stamp: e.Stamp, Size: int(e.Size), Err: e.Fault.Err, Retry: e.Fault.Retry}
	}
	return &storage.Item{Stamp: e.Stamp, Size: int(e.Size), Object: e.Copy()}
}

// Bytes is the stored size of e, which may be nil.
func (e *Entry) Bytes() int64 {
	if e == nil {
		return 0
	}
	return int64(e.Size)
}

// Heap is the memory that e holds for its whole life, without copies that expire. e may be nil.
func (e *Entry) Heap() int64 {
	switch {
	case e == nil:
		return 0
	case e.Fault != nil:
		return e.ownHeap()
	}
	return e.ownHeap() + int64(e.Value.Heap())
}

// ownHeap is Heap without the object.
func (e *Entry) ownHeap() int64 {
	// roundedUp is about what the allocator adds to the entry's two strings.
	const roundedUp = 16
	own := int(unsafe.Sizeof(*e)) + roundedUp + len(e.Key) + len(e.attributes.values)
	if e.Fault != nil {
		own += int(e.Size) // Its Retry has the stored bytes.
	}
	return int64(own)
}

// UID returns the object's UID. The entry must have no fault.
func (e *Entry) UID() types.UID {
	uid, _ := e.shardKeys()
	return types.UID(uid)
}

// shardMetadata returns as much of e's object as a shard selector looks at.
func (e *Entry) shardMetadata() *metav1.PartialObjectMetadata {
	uid, namespace := e.shardKeys()
	metadata := metav1.ObjectMeta{UID: types.UID(uid), Namespace: namespace}
	return &metav1.PartialObjectMetadata{ObjectMeta: metadata}
}

// Attribute is a label or a field, by name.
type Attribute struct {
	Name  string
	Label bool
}

// ParseAttribute undoes String. It reports false for any other name.
func ParseAttribute(index string) (Attribute, bool) {
	if name, ok := strings.CutPrefix(index, apistorage.LabelIndex("")); ok {
		return Attribute{Name: name, Label: true}, true
	}
	name, ok := strings.CutPrefix(index, apistorage.FieldIndex(""))
	return Attribute{Name: name}, ok
}

// String returns the name that upstream's metrics give to the attribute's index.
func (a Attribute) String() string {
	if a.Label {
		return apistorage.LabelIndex(a.Name)
	}
	return apistorage.FieldIndex(a.Name)
}

// Lookup returns the value that an equality on a must have to match e. As in
// selectors, a missing field is empty, but a missing label equals nothing.
func (e *Entry) Lookup(a Attribute) (string, bool) {
	switch {
	case e == nil || e.Fault != nil:
		return "", false
	case a.Label:
		return e.labels().Lookup(a.Name)
	}
	return e.fields().Get(a.Name), true
}
