package pack

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"unsafe"

	"k8s.io/apimachinery/pkg/runtime"
)

// maxBorrowed bounds what a string of an unpacked object can keep alive.
const maxBorrowed = 16 << 10

var flatteners = sync.Pool{New: func() any { return new(flattener) }}

// flatten calls use with an object's flat form, which lasts only for that call.
// If the object cannot be packed, it returns why instead.
func flatten(obj runtime.Object, apart bool, use func(*flattener)) *Obstacle {
	f := flatteners.Get().(*flattener)
	defer flatteners.Put(f)
	f.object(obj, apart)
	defer func() { f.large = nil }()
	if f.failed() {
		return f.obstacle()
	}
	use(f)
	return nil
}

// Object packs an object, and estimates the memory that it takes unpacked. If it
// cannot be packed, only the obstacle is set.
//
// If large strings make up over a third of an object, they are held apart: uncompressed, and shared with other objects.
// Unpacking then costs no more than a deep copy, which does not copy strings either.
func (c *Compressor) Object(obj runtime.Object) (packed Bytes, heap int, obstacle *Obstacle) {
	return c.pack(obj, func(f *flattener) Bytes { return c.Compress(f.out) })
}

// Member is like Object, for a member of a family. What the members have in common is held once.
func (c *Compressor) Member(obj runtime.Object, of Family) (packed Bytes, heap int, obstacle *Obstacle) {
	return c.pack(obj, func(f *flattener) Bytes {
		// Any member may be the last to keep the base alive, so the base must be small relative to each member.
		own := f.heap - LargeHeap(f.large...)
		return c.compressMember(f.out, of, own/4)
	})
}

func (c *Compressor) pack(obj runtime.Object, compress func(*flattener) Bytes) (packed Bytes, heap int, obstacle *Obstacle) {
	// An object is usually like the one before it. A wrong guess costs a second pass.
	obstacle = flatten(obj, c.lastApart.Load(), func(f *flattener) {
		if apart := f.largeBytes > f.heap/3; apart != f.apart && f.largeBytes > 0 {
			c.lastApart.Store(apart)
			f.object(obj, apart)
		}
		packed, heap = compress(f), f.heap
		packed.layout = uint32(layoutOf(reflect.TypeOf(obj)).id)
		if len(f.large) > 0 {
			packed.refs = packed.refs.with(slices.Clone(f.large))
		}
	})
	return packed, heap, obstacle
}

// Heap estimates an object's memory. It is zero if the object cannot be packed.
func Heap(obj runtime.Object) (heap int) {
	_ = flatten(obj, true, func(f *flattener) { heap = f.heap })
	return heap
}

// Fingerprint is the same for equal objects. ok is false if the object cannot be packed.
func Fingerprint(obj runtime.Object) (sum [sha256.Size]byte, ok bool) {
	obstacle := flatten(obj, false, func(f *flattener) { sum = sha256.Sum256(f.out) })
	return sum, obstacle == nil
}

// Object returns a new object that equals the packed object. The caller may edit it.
func (b Bytes) Object() runtime.Object { return b.unpack(maxBorrowed) }

// LooseObject is like Object, for a reader that may keep one string and drop the rest. A string of the result does not keep
// the object's other memory alive.
func (b Bytes) LooseObject() runtime.Object { return b.unpack(0) }

// ObjectAt returns the object at an address. The object must have the packed object's type, which must be a pointer type.
func (b Bytes) ObjectAt(address *byte) runtime.Object {
	return reflect.NewAt(layoutByID(uint64(b.layout)).typ.Elem(), unsafe.Pointer(address)).Interface().(runtime.Object)
}

func (b Bytes) unpack(borrowUpTo int) runtime.Object {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	*buffer = b.Expand(*buffer)
	obj, err := rebuild(*buffer, b.Large(), borrowUpTo)
	if err != nil {
		panic(fmt.Sprintf("freshet: unpacking an object: %v", err)) // These bytes never left the process.
	}
	return obj
}
