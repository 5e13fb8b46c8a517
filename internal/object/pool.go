package object

import (
	"cmp"
	"iter"
	"math"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/object/memory"
	"github.com/freshet-io/freshet/internal/object/pack"
)

const (
	// sweepEvery is how often Expire looks for unused formats.
	sweepEvery = 10 * time.Second
	// heapPerStoredByte estimates an object that cannot be measured.
	heapPerStoredByte = 7
	// A pool's first objects are packed without a dictionary, and so compress badly. Until the pool has packed smallPool
	// bytes, an object only has to shrink by a quarter.
	smallPool = 128 << 10
	// After maxMisses objects in a row that hardly shrink, Hold tries only one in tryEvery, until an object packs well.
	maxMisses = 32
	tryEvery  = 8
)

// Config describes a pool.
type Config struct {
	// KeepDecoded keeps all objects decoded. Only their encodings are packed.
	KeepDecoded bool
	// Informer is true if the readers are controllers. A controller may keep any part of an object, reads a new object at
	// once, and filters a list only after it has read the whole list.
	Informer bool
	// Memory bounds the copies. It may be nil.
	Memory *memory.Bound
	// Unpackable, if set, is called for each object with a field that cannot be packed.
	Unpackable func()
}

// Pool creates the values of one resource, and decides how long their copies live. It is safe for concurrent use, but only
// one goroutine may call Expire.
//
// Invariant: all memory taken from the bound is released exactly once.
type Pool struct {
	config  Config
	objects pack.Compressor
	keeper  keeper
	recent  recentEncodings
	formats formats
	// modes holds the mode that most handles share, for each origin.
	modes [origins]mode

	// longReads serializes an informer's long reads. Reads of a similar length use the same lock.
	longReads [16]sync.Mutex

	// clock is the time of the last Expire, in Unix nanoseconds. Loading it is cheaper than time.Now.
	clock atomic.Int64
	// initials counts the watchers that are sending initial events.
	initials atomic.Int64
	// packedBytes is the total size of everything that the pool has ever packed.
	packedBytes atomic.Int64
	unpackings  atomic.Int64
	// misses counts the objects since the last object that was worth packing.
	misses atomic.Int64
	swept  time.Time
}

// NewPool returns an empty pool.
func NewPool(config Config) *Pool {
	p := &Pool{config: config, swept: time.Now()}
	for origin := range origins {
		p.modes[origin] = mode{pool: p, origin: origin}
	}
	p.keeper = keeper{memory: config.Memory, created: p.swept}
	p.recent.init(config.Memory)
	p.clock.Store(p.swept.UnixNano())
	return p
}

// Item is an object to hold.
type Item struct {
	// The pool takes ownership of Object, unless Shared is set. The pool never changes a shared object.
	Object runtime.Object
	Shared bool
	// Size is the object's size in storage.
	Size int
}

// Hold initializes the new value v with the item's object, packed if that saves enough memory.
func (p *Pool) Hold(v *Value, item Item) {
	// Readers find a shared copy by its address, so only pointer types are packed.
	if p.config.KeepDecoded || reflect.TypeOf(item.Object).Kind() != reflect.Pointer {
		v.holdDecoded(item, pack.Heap(item.Object))
		return
	}
	if misses := p.misses.Add(1); misses > maxMisses && misses%tryEvery != 0 {
		v.holdDecoded(item, pack.Heap(item.Object))
		return
	}
	packed, heap, obstacle := p.pack(item.Object)
	if obstacle != nil {
		p.report(item.Object, obstacle)
	}
	v.packed = packed
	v.heap = clamp(heap - v.largeBytes())
	limit := v.allowance()
	if p.packedBytes.Add(int64(packed.Heap())) < smallPool {
		limit = max(limit, int(v.heap)*3/4)
	}
	// An object that hardly shrinks, such as a key or a certificate, stays decoded.
	if !v.IsPacked() || packed.Heap() > limit {
		v.holdDecoded(item, heap)
	}
	// An obstacle is no miss. It is found before the costly compression, and Unpackable must count every such object.
	if v.IsPacked() || obstacle != nil {
		p.misses.Store(0)
	}
	if v.IsPacked() && p.config.Informer {
		v.setShared(item.Object)
	}
}

// pack treats an informer's objects with the same generateName as a family. A server does not use families, because its
// memory bound counts each value separately.
func (p *Pool) pack(obj runtime.Object) (pack.Bytes, int, *pack.Obstacle) {
	if named, ok := obj.(metav1.Object); ok && p.config.Informer && named.GetGenerateName() != "" {
		return p.objects.Member(obj, pack.Family{Namespace: named.GetNamespace(), Name: named.GetGenerateName()})
	}
	return p.objects.Object(obj)
}

// reported has the types whose obstacle has been logged.
var reported sync.Map

func (p *Pool) report(obj runtime.Object, obstacle *pack.Obstacle) {
	if p.config.Unpackable != nil {
		p.config.Unpackable()
	}
	objectType := reflect.TypeOf(obj)
	if _, logged := reported.LoadOrStore(objectType, true); !logged {
		klog.InfoS("Objects of a type cannot be packed, so they stay decoded", "type", objectType, "field", obstacle.Field, "holds", obstacle.Reason)
	}
}

// holdDecoded makes v hold the object decoded. heap is the object's estimated memory, or zero if unknown.
func (v *Value) holdDecoded(item Item, heap int) {
	v.packed = pack.Bytes{}
	v.heap = clamp(cmp.Or(heap, heapPerStoredByte*item.Size))
	obj := item.Object
	if item.Shared {
		obj = obj.DeepCopyObject() // A lister may edit it.
	}
	v.decoded.Store(&obj)
}

func clamp(bytes int) uint32 { return uint32(min(max(bytes, 0), math.MaxInt32)) }

// Retire drops the kept copy and the kept encodings of a value that is no longer the current version of its key.
func (p *Pool) Retire(v *Value) {
	v.flags.Or(retired)
	p.keeper.release(v)
	p.dropKept(v, func(*format) bool { return true })
}

// Replace retires old, and passes its read history to successor, which is likely to be read as often. successor may be nil.
func (p *Pool) Replace(old, successor *Value) {
	if successor != nil {
		p.keeper.handOver(old, successor)
	}
	p.Retire(old)
}

// Expire drops the expired encodings. current yields the values that are not retired.
func (p *Pool) Expire(now time.Time, current iter.Seq[*Value]) {
	p.clock.Store(now.UnixNano())
	p.recent.expire(now)
	if now.Sub(p.swept) < sweepEvery {
		return
	}
	p.swept = now
	if !p.formats.expire(now) {
		return
	}
	for v := range current {
		p.dropKept(v, func(f *format) bool { return f.ended.Load() })
	}
}

// Clear drops every copy and encoding. Until Resume, the pool holds no encodings for events that are still in flight.
func (p *Pool) Clear(current iter.Seq[*Value]) {
	for v := range current {
		p.Retire(v)
	}
	p.recent.suspend(true)
}

// Resume lets the pool hold encodings again after Clear. The caller must then call Expire regularly.
func (p *Pool) Resume() { p.recent.suspend(false) }

// Unpackings counts the copies that have been made for readers to share.
func (p *Pool) Unpackings() int64 { return p.unpackings.Load() }

// Usage returns the memory of the current values, and of all copies. A large
// string counts once, though other pools may have it too.
func (p *Pool) Usage(current iter.Seq[*Value]) (packed, decoded, encodings int64) {
	packed, encodings = p.objects.Heap(), int64(p.recent.heap())
	for _, f := range p.formats.list() {
		encodings += f.compressor.Heap()
	}
	counted := pack.Counted{}
	for v := range current {
		packed += int64(counted.Add(v.packed))
		if v.IsDecoded() {
			decoded += int64(v.keptHeap())
		}
		encodings += int64(v.kept.Load().total())
	}
	return packed, decoded, encodings
}
