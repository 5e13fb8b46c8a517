// Package intern lets unstructured objects share their equal parts.
//
// Decoded JSON is mostly small maps, of over 300 bytes each, and most of them
// recur: between the objects of a resource, and between the versions of one.
// Sharing is safe because cached objects never change.
package intern

import (
	"hash/maphash"
	"maps"
	"math"
	"reflect"
	"slices"
	"sync"
	"unsafe"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	slots = 1 << 13
	// maxSeen bounds what a table keeps alive: it is emptied after this many stored bytes.
	maxSeen = 4 << 20
)

// value is any part of a JSON document.
type value = any

// table has the parts seen lately, by hash. A collision only loses some sharing.
// One call of Share owns it at a time.
//
// Invariant: a part never changes once the call that entered it has returned.
type table struct {
	parts [slots]value
	// seen counts the stored bytes of the objects since the table was last emptied.
	seen int
}

var (
	seed = maphash.MakeSeed()
	// The garbage collector frees a table that has fallen out of use.
	tables = sync.Pool{New: func() any { return new(table) }}
)

// Share makes obj, which the caller owns, use the parts of earlier objects, and
// those of like, which may be nil. size is obj's stored size. It leaves typed
// objects alone.
func Share(obj runtime.Object, size int, like runtime.Object) {
	u, ok := obj.(*unstructured.Unstructured)
	if !ok {
		return
	}
	t := tables.Get().(*table)
	defer tables.Put(t)
	t.seen += size
	if t.seen > maxSeen {
		*t = table{seen: size}
	}
	if like, ok := like.(*unstructured.Unstructured); ok {
		t.walk(like.Object, false)
	}
	t.walk(u.Object, true)
}

// walk enters v and its parts in the table, and returns v's hash. If it may
// change v, it prefers what the table has, and returns what should stand for v.
func (t *table) walk(v value, change bool) (value, uint64) {
	var hash uint64
	switch v := v.(type) {
	case string:
		hash = maphash.String(seed, v)
	case int64:
		hash = mix(uint64(v), 1)
	case float64:
		hash = mix(math.Float64bits(v), 2)
	case bool:
		hash = maphash.Comparable(seed, v)
	case []value:
		for i := range v {
			item, itemHash := t.walk(v[i], change)
			hash = mix(hash, itemHash)
			if change {
				v[i] = item
			}
		}
		hash = mix(hash, 3)
	case map[string]value:
		for name, field := range v {
			name, nameHash := t.name(name)
			field, fieldHash := t.walk(field, change)
			// A sum does not depend on the order of the fields.
			hash += mix(nameHash, fieldHash)
			if change {
				v[name] = field // this replaces the key's bytes too
			}
		}
		hash = mix(hash, 4)
	}
	slot := &t.parts[hash%slots]
	if !change || !equal(*slot, v) {
		*slot = v
	}
	return *slot, hash
}

// name is walk for a map's key. It allocates only for a new one.
func (t *table) name(name string) (string, uint64) {
	hash := maphash.String(seed, name)
	if known, ok := t.parts[hash%slots].(string); ok && known == name {
		return known, hash
	}
	t.parts[hash%slots] = name
	return name, hash
}

func mix(a, b uint64) uint64 { return maphash.Comparable(seed, [2]uint64{a, b}) }

// equal looks one level deep: the parts below have been shared already.
func equal(a, b value) bool {
	switch a := a.(type) {
	case []value:
		b, ok := b.([]value)
		return ok && (a == nil) == (b == nil) && slices.EqualFunc(a, b, identical)
	case map[string]value:
		b, ok := b.(map[string]value)
		return ok && (a == nil) == (b == nil) && maps.EqualFunc(a, b, identical)
	}
	return identical(a, b)
}

func identical(a, b value) bool {
	switch a := a.(type) {
	case nil, string, int64, bool:
		return a == b
	case float64:
		b, ok := b.(float64)
		return ok && math.Float64bits(a) == math.Float64bits(b)
	case []value:
		b, ok := b.([]value)
		return ok && len(a) == len(b) && unsafe.SliceData(a) == unsafe.SliceData(b)
	case map[string]value:
		b, ok := b.(map[string]value)
		return ok && reflect.ValueOf(a).UnsafePointer() == reflect.ValueOf(b).UnsafePointer()
	}
	return false
}
