package pack

import (
	"cmp"
	"fmt"
	"sync"
	"unsafe"

	"github.com/klauspost/compress/s2"
	"k8s.io/apimachinery/pkg/runtime"
)

// maxBorrowed bounds what a string of an unpacked object can keep alive.
const maxBorrowed = 16 << 10

var flatteners = sync.Pool{New: func() any { return new(flattener) }}

// flatten calls use with an object's flat bytes, which last only for that call.
// It returns the object's estimated memory, or zero if it cannot be packed.
func flatten(obj runtime.Object, use func(flat []byte)) (heap int) {
	f := flatteners.Get().(*flattener)
	defer flatteners.Put(f)
	f.object(obj)
	if f.failed {
		return 0
	}
	use(f.out)
	return f.heap
}

// Object packs an object, and estimates the memory that it takes unpacked. If it
// cannot be packed, both results are zero.
func (c *Compressor) Object(obj runtime.Object) (packed Bytes, heap int) {
	heap = flatten(obj, func(flat []byte) { packed = c.Compress(flat) })
	return packed, heap
}

// Object returns an object that equals the packed one, and is the caller's own.
func (b Bytes) Object() runtime.Object {
	obj, _ := mustRebuild(b.Expand(nil), nil)
	return obj
}

// SharedObject is Object for a caller who will never change it. It shares equal
// parts with other such objects, and heap is the memory of the rest.
func (b Bytes) SharedObject() (_ runtime.Object, heap int) {
	table := partTables.Get().(*parts)
	defer partTables.Put(table)
	size, _ := s2.DecodedLen(b.data) // Expand reports a fault.
	return mustRebuild(b.Expand(table.admit(size)), table)
}

// Compact returns an object to keep decoded in place of obj, and its estimated
// memory, which is zero if unknown. It leaves obj as it is, and returns it if keep is set.
// own is the part of heap that it shares with no earlier object.
func Compact(obj runtime.Object, keep bool) (_ runtime.Object, heap, own int) {
	heap = flatten(obj, func(flat []byte) {
		if keep {
			return
		}
		table := partTables.Get().(*parts)
		defer partTables.Put(table)
		room := table.admit(len(flat))
		copy(room, flat)
		obj, own = mustRebuild(room, table)
	})
	return obj, heap, cmp.Or(own, heap)
}

func mustRebuild(flat []byte, table *parts) (_ runtime.Object, heap int) {
	obj, heap, err := rebuild(flat, table)
	if err != nil {
		panic(fmt.Sprintf("freshet: unpacking an object: %v", err)) // These bytes never left the process.
	}
	return obj, heap
}

// rebuild takes flat over. With a table, flat must come from its admit.
func rebuild(flat []byte, table *parts) (_ runtime.Object, heap int, _ error) {
	r := rebuilder{in: unsafe.String(unsafe.SliceData(flat), len(flat)), parts: table}
	r.borrow = table == nil && len(flat) <= maxBorrowed
	obj, err := r.object()
	return obj, r.heap, err
}
