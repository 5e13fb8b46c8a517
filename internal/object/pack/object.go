package pack

import (
	"crypto/sha256"
	"fmt"
	"sync"
	"unique"
	"unsafe"

	"k8s.io/apimachinery/pkg/runtime"
)

const (
	// maxBorrowed bounds what a string of an unpacked object can keep alive.
	maxBorrowed = 16 << 10
	// largeString is the least length of a string that may be held apart.
	largeString = 1 << 10
	// handleBytes is what the runtime keeps for each distinct string of those.
	handleBytes = 128
)

var flatteners = sync.Pool{New: func() any { return new(flattener) }}

// flatten calls use with an object's flat form, which lasts only for that call.
// It does not if the object cannot be packed.
func flatten(obj runtime.Object, use func(*flattener)) {
	f := flatteners.Get().(*flattener)
	defer flatteners.Put(f)
	f.object(obj, false)
	if !f.failed {
		use(f)
	}
}

// Object packs an object, and estimates the memory that it takes unpacked. If it
// cannot be packed, both results are zero.
//
// Where large strings make up much of an object, they are held apart: as they
// are, and once in the process. Unpacking then costs no more than a deep copy,
// which does not copy strings either.
func (c *Compressor) Object(obj runtime.Object) (packed Bytes, heap int) {
	flatten(obj, func(f *flattener) {
		if f.largeBytes > f.heap/3 {
			f.object(obj, true)
		}
		packed, heap = c.Compress(f.out), f.heap
		if f.apart {
			packed.refs = packed.refs.with(f.large)
			f.large = nil
		}
	})
	return packed, heap
}

func (r *references) with(large []unique.Handle[string]) *references {
	if r == nil {
		return &references{large: large}
	}
	return &references{dict: r.dict, large: large}
}

// Large returns the strings that are held apart. The caller must not change the slice.
func (b Bytes) Large() []unique.Handle[string] {
	if b.refs == nil {
		return nil
	}
	return b.refs.large
}

// LargeHeap is the memory of one of those.
func LargeHeap(text unique.Handle[string]) int { return handleBytes + len(text.Value()) }

// Heap estimates an object's memory. It is zero if the object cannot be packed.
func Heap(obj runtime.Object) (heap int) {
	flatten(obj, func(f *flattener) { heap = f.heap })
	return heap
}

// Fingerprint is the same for equal objects. ok is false if the object cannot be packed.
func Fingerprint(obj runtime.Object) (sum [sha256.Size]byte, ok bool) {
	flatten(obj, func(f *flattener) { sum, ok = sha256.Sum256(f.out), true })
	return sum, ok
}

// Object returns an object that equals the packed one, and is the caller's own.
func (b Bytes) Object() runtime.Object { return unpacked(rebuild(b.Expand(nil), b.Large())) }

// LooseObject is Object for a reader who may keep a string and drop the rest. No part keeps another alive.
func (b Bytes) LooseObject() runtime.Object {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	*buffer = b.Expand(*buffer)
	r := rebuilder{in: unsafe.String(unsafe.SliceData(*buffer), len(*buffer)), large: b.Large()}
	return unpacked(r.object())
}

func unpacked(obj runtime.Object, err error) runtime.Object {
	if err != nil {
		panic(fmt.Sprintf("freshet: unpacking an object: %v", err)) // These bytes never left the process.
	}
	return obj
}

// rebuild takes flat over.
func rebuild(flat []byte, large []unique.Handle[string]) (runtime.Object, error) {
	r := rebuilder{in: unsafe.String(unsafe.SliceData(flat), len(flat)), large: large, borrow: len(flat) <= maxBorrowed}
	return r.object()
}
