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
	// sweepEvery is how often the formats are searched for those that have had their time.
	sweepEvery = 10 * time.Second
	// heapPerStoredByte estimates an object that cannot be measured.
	heapPerStoredByte = 7
	// A pool's first packed bytes have no dictionary yet. So up to smallPool of
	// them only have to be smaller than their objects, as they cannot add up to much.
	smallPool = 128 << 10
	// After so many objects in a row that hardly pack, only one in tryEvery is tried, until one does.
	maxMisses = 32
	tryEvery  = 8
)

// Config describes a pool.
type Config struct {
	// KeepDecoded packs nothing but encodings.
	KeepDecoded bool
	// Informer says that the readers are a controller's: they may keep any part of an object, they
	// read a new one at once, and they select from a list only after they have got it.
	Informer bool
	// Memory bounds the copies. It may be nil.
	Memory *memory.Bound
	// Unpackable, unless nil, is called for each object that holds what cannot be packed.
	Unpackable func()
}

// Pool makes the values of one resource, and decides how long their copies live.
// Any goroutine may use it, but only one may call Expire.
//
// Invariant: what has been taken from the memory bound is released once.
type Pool struct {
	config  Config
	objects pack.Compressor
	keeper  keeper
	recent  recentEncodings
	formats formats
	// modes has the mode of most handles, by origin.
	modes [origins]mode

	// An informer's long reads take turns with those of about their length, each of which has one lock.
	longReads [16]sync.Mutex

	// clock is in Unix nanoseconds. Expire moves it, which spares each use a look at the time.
	clock atomic.Int64
	// initials counts the watchers that are sending initial events.
	initials atomic.Int64
	// packedBytes is the sum of all that have been packed.
	packedBytes atomic.Int64
	unpackings  atomic.Int64
	// misses counts the objects since the last that was worth packing.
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
	// Object belongs to the pool, unless it is Shared: then the pool leaves it as it is.
	Object runtime.Object
	Shared bool
	// Size is its size as stored.
	Size int
}

// Hold makes v, which is new, the value of an item's object.
func (p *Pool) Hold(v *Value, item Item) {
	// Readers find a shared copy by its address.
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
	// What hardly packs, such as a key or a certificate, is better left as it is.
	if !v.IsPacked() || packed.Heap() > limit {
		v.holdDecoded(item, heap)
	}
	// An obstacle is found before the dear part, and each must be counted.
	if v.IsPacked() || obstacle != nil {
		p.misses.Store(0)
	}
	if v.IsPacked() && p.config.Informer {
		v.setShared(item.Object)
	}
}

// pack takes the objects with one generateName for a family. A server does not, as its memory bound counts each value by itself.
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

// holdDecoded takes the object's estimated memory, or zero.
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

// Retire drops the lasting copies of a value that is not the current one of its key.
func (p *Pool) Retire(v *Value) {
	v.flags.Or(retired)
	p.keeper.release(v)
	p.dropKept(v, func(*format) bool { return true })
}

// Replace is Retire for a value whose key has a new one, or nil. That is likely to be read as often.
func (p *Pool) Replace(old, successor *Value) {
	if successor != nil {
		p.keeper.handOver(old, successor)
	}
	p.Retire(old)
}

// Expire drops the encodings that have had their time. current yields the values
// that are not retired.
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

// Clear drops every copy. Events that are still on their way get none until Resume.
func (p *Pool) Clear(current iter.Seq[*Value]) {
	for v := range current {
		p.Retire(v)
	}
	p.recent.suspend(true)
}

// Resume undoes Clear, for a caller who will call Expire.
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
