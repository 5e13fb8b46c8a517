package object

import (
	"context"
	goruntime "runtime"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
)

// A goroutine unpacks at least unpackRun objects. A long list is split into runsPerCore runs for each core.
const (
	unpackRun   = 64
	runsPerCore = 8
)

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
	// shared is nil unless value is a part of it.
	shared *Shared
	// temporary is the copy that was used, if that lasts only for the lists in flight.
	temporary *decoded
}

// List starts a listing with room for so many objects. Unless it is private,
// they are shared with other lists of the same versions.
func (p *Pool) List(room int, private bool) *Listing {
	return &Listing{pool: p, private: private, now: p.clock.Load(), objects: make([]runtime.Object, 0, room)}
}

// Len counts what has been added.
func (l *Listing) Len() int { return len(l.objects) }

// Add appends a value.
func (l *Listing) Add(v *Value) { l.add(v, nil) }

// AddShared is Add for a Shared.
func (l *Listing) AddShared(s *Shared) { l.add(&s.Value, s) }

func (l *Listing) add(v *Value, shared *Shared) {
	d, obj := v.peek()
	if obj == nil || d.temporary || l.private {
		l.cold = append(l.cold, place{index: len(l.objects), value: v, shared: shared})
	} else {
		d.touch(l.now)
	}
	l.objects = append(l.objects, obj)
}

// Objects unpacks what is cold, in parallel, and returns all. The caller must then call Finish.
func (l *Listing) Objects(ctx context.Context) ([]runtime.Object, error) {
	unpack := func(run []place) error {
		for i := 0; i < len(run) && ctx.Err() == nil; i++ {
			l.objects[run[i].index] = l.object(&run[i])
		}
		return ctx.Err()
	}
	if len(l.cold) <= unpackRun {
		return l.objects, unpack(l.cold)
	}
	var helpers errgroup.Group
	helpers.SetLimit(goruntime.GOMAXPROCS(0))
	for run := range slices.Chunk(l.cold, max(unpackRun, len(l.cold)/runsPerCore/goruntime.GOMAXPROCS(0))) {
		helpers.Go(func() error { return unpack(run) })
	}
	return l.objects, helpers.Wait()
}

// object unpacks a value. Lists that want it at the same time wait for one unpacking.
func (l *Listing) object(at *place) runtime.Object {
	if l.private {
		return at.value.Copy()
	}
	d := l.pool.decodedOf(at.value)
	if d.temporary {
		d.lists.Add(1)
		at.temporary = d
	}
	if at.shared != nil {
		return d.get(at.shared.Object)
	}
	return d.get(at.value.packed.Object)
}

// decodedOf returns the value's decoded, which may be new.
func (p *Pool) decodedOf(v *Value) *decoded {
	d := v.decoded.Load()
	for d == nil {
		d = p.warmUp(v)
	}
	return d
}

// Finish returns nil, unless the listing has copies that may not be kept. Other
// lists then share those until release is called, once.
func (l *Listing) Finish() (release func()) {
	held := slices.DeleteFunc(l.cold, func(at place) bool { return at.temporary == nil })
	if len(held) == 0 {
		return nil
	}
	return func() {
		for _, at := range held {
			if at.temporary.lists.Add(-1) == 0 {
				at.value.decoded.CompareAndSwap(at.temporary, nil)
			}
		}
	}
}

// warmUp gives a packed value a decoded. If another list was quicker, it returns that one's, or nil.
func (p *Pool) warmUp(v *Value) *decoded {
	d := &decoded{temporary: v.is(retired) || !p.config.Memory.Take(v.decodedHeap())}
	d.used.Store(p.clock.Load())
	if !d.temporary {
		p.warm.Add(1)
	}
	if !v.decoded.CompareAndSwap(nil, d) {
		p.release(v, d)
		return v.decoded.Load()
	}
	// Retire may have looked just before the swap.
	if v.is(retired) {
		p.cool(v)
	}
	return d
}

// cool drops the decoded copy that a packed value keeps.
func (p *Pool) cool(v *Value) {
	d := v.decoded.Load()
	if v.IsPacked() && d != nil && !d.temporary && v.decoded.CompareAndSwap(d, nil) {
		p.release(v, d)
	}
}

func (p *Pool) release(v *Value, d *decoded) {
	if !d.temporary {
		p.warm.Add(-1)
		p.config.Memory.Release(v.decodedHeap())
	}
}
