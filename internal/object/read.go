package object

// This file gives readers one copy of a version, for as long as any of them holds it.

import (
	"context"
	"math/bits"
	"reflect"
	goruntime "runtime"
	"slices"
	"weak"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
)

// A goroutine unpacks at least unpackRun objects. A long list is split into runsPerCore chunks for each core.
const (
	unpackRun   = 64
	runsPerCore = 8
)

// Object returns the copy that readers share. It does not count as a read, so the pool does not keep the copy.
func (p *Pool) Object(v *Value) runtime.Object {
	if obj := v.keptObject(); obj != nil {
		return obj
	}
	obj, _ := p.share(v)
	return obj
}

// Get is a Read of one value.
func (p *Pool) Get(v *Value) (obj runtime.Object) {
	// Only the context could make it fail.
	_ = p.Read(context.Background(), 1, func(int) *Value { return v }, func(_ int, read runtime.Object) { obj = read })
	return obj
}

// Resync is like Object, for an informer's resync. Frequent resyncs make the value hot, so that its copy is kept.
func (p *Pool) Resync(v *Value) runtime.Object {
	if obj := v.keptObject(); obj != nil {
		p.keeper.touchResynced(v)
		return obj
	}
	obj, unpacked := p.share(v)
	p.keeper.offerResynced(wanted{value: v, object: obj, unpacked: unpacked})
	return obj
}

// wanted is a value that a read needs, and that has no kept copy.
type wanted struct {
	index    int
	value    *Value
	object   runtime.Object
	unpacked bool
}

// Read calls put with the shared copy of each of count values, and skips nil values. Other readers are sure to get the same
// copy only while the caller holds it.
func (p *Pool) Read(ctx context.Context, count int, value func(int) *Value, put func(int, runtime.Object)) error {
	now := p.keeper.now()
	var bytes, missingBytes int64
	var missing []wanted
	for i := range count {
		v := value(i)
		if v == nil {
			continue
		}
		if v.IsPacked() {
			bytes += int64(v.heap)
		}
		if obj := v.keptObject(); obj != nil {
			v.touch(now)
			put(i, obj)
			continue
		}
		if missing == nil {
			missing = make([]wanted, 0, min(count-i, unpackRun*runsPerCore))
		}
		missing = append(missing, wanted{index: i, value: v})
		missingBytes += int64(v.heap)
	}
	if len(missing) == 0 {
		return nil
	}
	p.keeper.makeRoom(missingBytes)
	if err := p.shareAll(ctx, missing); err != nil {
		return err
	}
	for _, w := range missing {
		put(w.index, w.object)
	}
	p.keeper.offer(missing, bytes)
	return nil
}

// shareAll sets the object of each value.
func (p *Pool) shareAll(ctx context.Context, values []wanted) error {
	// Finding a live copy is too quick to be worth a goroutine, so stay serial until the first unpacking.
	for len(values) > 0 {
		w := &values[0]
		w.object, w.unpacked = p.share(w.value)
		values = values[1:]
		if w.unpacked {
			break
		}
	}
	// A lister filters a list, and drops most of it at once. If a controller's workers take turns, their lists are not in
	// memory together.
	if p.config.Informer && len(values) > unpackRun {
		turn := &p.longReads[bits.Len32(uint32(len(values)))/2%len(p.longReads)]
		turn.Lock()
		defer turn.Unlock()
	}
	return inParallel(ctx, values, func(w *wanted) { w.object, w.unpacked = p.share(w.value) })
}

// Copies returns a new object for each value, which the caller may edit.
func Copies(ctx context.Context, values []*Value) ([]runtime.Object, error) {
	objects := make([]runtime.Object, len(values))
	copies := make([]wanted, len(values))
	for i, v := range values {
		copies[i] = wanted{index: i, value: v}
	}
	return objects, inParallel(ctx, copies, func(w *wanted) { objects[w.index] = w.value.Copy() })
}

func inParallel(ctx context.Context, values []wanted, do func(*wanted)) error {
	each := func(run []wanted) error {
		for i := 0; i < len(run) && ctx.Err() == nil; i++ {
			do(&run[i])
		}
		return ctx.Err()
	}
	if len(values) <= unpackRun {
		return each(values)
	}
	cores := goruntime.GOMAXPROCS(0)
	var helpers errgroup.Group
	helpers.SetLimit(cores)
	for run := range slices.Chunk(values, max(unpackRun, len(values)/runsPerCore/cores)) {
		helpers.Go(func() error { return each(run) })
	}
	return helpers.Wait()
}

// share returns a packed value's live copy, and unpacks a new copy if there is none. Concurrent readers wait for one
// unpacking.
func (p *Pool) share(v *Value) (_ runtime.Object, unpacked bool) {
	v.unpacking.Lock()
	defer v.unpacking.Unlock()
	if alive := v.shared.Value(); alive != nil {
		return v.packed.ObjectAt(alive), false
	}
	unpack := v.packed.Object
	if p.config.Informer {
		unpack = v.packed.LooseObject
	}
	obj := unpack()
	v.setShared(obj)
	p.unpackings.Add(1)
	return obj, true
}

func (v *Value) setShared(obj runtime.Object) {
	v.shared = weak.Make((*byte)(reflect.ValueOf(obj).UnsafePointer()))
}
