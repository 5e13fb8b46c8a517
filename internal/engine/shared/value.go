// Package shared holds a cache's objects, and lets many readers share the work on them.
//
// An object is held packed. All else is a copy that can be made again:
//
//	decoded, for lists          a minute after its last use
//	encoded, for watchers       a few seconds
//	encoded and packed again,   while the version is current, and its
//	for initial events          format has been used within an hour
package shared

import (
	"math"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/internal/engine/pack"
)

// Value is one version of an object. That never changes, and any goroutine may read it.
//
// Invariant: it is packed, or decoded for good. Once retired, it gets no copy that lasts.
type Value struct {
	packed  pack.Bytes
	decoded atomic.Pointer[decoded]
	// recent and kept are the heads of lists, with each format at most once.
	recent atomic.Pointer[encoding]
	kept   atomic.Pointer[keptEncoding]
	// heap is the estimated memory of the decoded object.
	heap    uint32
	retired atomic.Bool
}

// decoded is a Value's object. Whoever needs it first unpacks it.
type decoded struct {
	guard  guard
	once   sync.Once
	object runtime.Object
	// used is the pool's clock at the last list.
	used atomic.Int64
	// ready says that object is set.
	ready atomic.Bool
	// heap is the memory of object, without what it shares with earlier ones.
	heap uint32
}

// decodedBytes is the memory of a decoded itself.
const decodedBytes = 48

func (d *decoded) get(unpack func() (runtime.Object, int)) runtime.Object {
	d.once.Do(func() {
		obj, heap := unpack()
		d.object, d.heap = obj, uint32(min(heap, math.MaxUint32))
		d.guard.arm(d.object)
		d.ready.Store(true)
	})
	return d.object
}

func (v *Value) isPacked() bool { return v.packed.Heap() > 0 }

// Copy returns an object that is the caller's own.
func (v *Value) Copy() runtime.Object {
	if v.isPacked() {
		return v.packed.Object()
	}
	return v.decoded.Load().object.DeepCopyObject()
}

// Heap is the memory that the value holds for good.
func (v *Value) Heap() int {
	if v.isPacked() {
		return v.packed.Heap()
	}
	return decodedBytes + int(v.heap)
}

// peek returns the shared object if it is decoded already, and otherwise nil.
func (v *Value) peek() (*decoded, runtime.Object) {
	d := v.decoded.Load()
	if d == nil || !d.ready.Load() {
		return nil, nil
	}
	return d, d.object
}
