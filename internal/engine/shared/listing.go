package shared

import (
	"cmp"
	"context"
	goruntime "runtime"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
)

// unpackRun is how many objects a goroutine unpacks at a time.
const unpackRun = 64

// Listing gathers the objects of one list. It has one owner.
type Listing struct {
	pool    *Pool
	private bool
	now     int64
	objects []runtime.Object
	// cold has the places in objects that are still nil.
	cold []place
}

type place struct {
	index int
	value *Value
}

// List starts a listing with room for so many objects. Unless it is private,
// they are shared, and must never be changed.
func (p *Pool) List(room int, private bool) *Listing {
	return &Listing{pool: p, private: private, now: p.clock.Load(), objects: make([]runtime.Object, 0, room)}
}

// Len counts what has been added.
func (l *Listing) Len() int { return len(l.objects) }

// Add appends a value.
func (l *Listing) Add(v *Value) {
	d, obj := v.peek()
	if obj == nil || l.private {
		l.cold = append(l.cold, place{len(l.objects), v})
	} else if d.used.Load() != l.now {
		d.used.Store(l.now)
	}
	l.objects = append(l.objects, obj)
}

// Objects unpacks what is cold, in parallel, and returns all.
func (l *Listing) Objects(ctx context.Context) ([]runtime.Object, error) {
	var next atomic.Int64
	work := func() {
		for ctx.Err() == nil {
			end := int(next.Add(unpackRun))
			if end-unpackRun >= len(l.cold) {
				return
			}
			for _, at := range l.cold[end-unpackRun : min(end, len(l.cold))] {
				l.objects[at.index] = l.object(at.value)
			}
		}
	}
	if len(l.cold) == 0 {
		return l.objects, nil
	}
	var helpers sync.WaitGroup
	for range min(goruntime.GOMAXPROCS(0)-1, len(l.cold)/unpackRun) {
		helpers.Go(work)
	}
	work()
	helpers.Wait()
	return l.objects, ctx.Err()
}

func (l *Listing) object(v *Value) runtime.Object {
	if l.private {
		return v.Copy()
	}
	return l.pool.decode(v)
}

// decode returns a value's shared object, and keeps that if it may. Lists that
// want it at the same time wait for one unpacking.
func (p *Pool) decode(v *Value) runtime.Object {
	d := v.decoded.Load()
	if d == nil {
		d = p.warmUp(v)
	}
	return d.get(v.packed.SharedObject)
}

// warmUp returns a decoded for a packed value. It is the caller's alone if it cannot be kept.
func (p *Pool) warmUp(v *Value) *decoded {
	d := &decoded{}
	d.used.Store(p.clock.Load())
	if v.retired.Load() || !p.config.Memory.Take(v.warmBytes()) {
		return d
	}
	p.warm.Add(1)
	if !v.decoded.CompareAndSwap(nil, d) {
		p.released(v)
		return cmp.Or(v.decoded.Load(), d)
	}
	// Retire may have looked just before the swap.
	if v.retired.Load() {
		p.cool(v)
	}
	return d
}

func (v *Value) warmBytes() int { return decodedBytes + int(v.heap) }

// check panics, under the race detector, if a value's shared object has been changed.
func (p *Pool) check(key string, v *Value) {
	if d, obj := v.peek(); obj != nil {
		d.guard.assertUnchanged(key, obj)
	}
}

// cool drops a packed value's decoded object.
func (p *Pool) cool(v *Value) {
	if v.isPacked() && v.decoded.Swap(nil) != nil {
		p.released(v)
	}
}

func (p *Pool) released(v *Value) {
	p.warm.Add(-1)
	p.config.Memory.Release(v.warmBytes())
}
