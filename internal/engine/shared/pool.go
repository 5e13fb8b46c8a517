package shared

import (
	"cmp"
	"iter"
	"math"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/internal/engine/memory"
	"github.com/freshet-io/freshet/internal/engine/pack"
	"github.com/freshet-io/freshet/storage"
)

const (
	// decodedLifetime is how long an object stays decoded after a list has used it.
	decodedLifetime = time.Minute
	// sweepEvery is how often the values are searched for copies that have had their time.
	sweepEvery = 10 * time.Second
	// heapPerStoredByte estimates an object that cannot be measured.
	heapPerStoredByte = 7
)

// Config describes a pool.
type Config struct {
	// KeepDecoded packs nothing but encodings.
	KeepDecoded bool
	// Memory bounds the copies. It may be nil.
	Memory *memory.Bound
}

// Pool makes the values of one resource, and decides how long their copies live.
// Any goroutine may use it, but only one may call Expire.
//
// Invariant: each copy has been taken from the memory bound, and is released once.
type Pool struct {
	config  Config
	objects pack.Compressor
	recent  recentEncodings
	formats formats
	// Most handles have one of these modes.
	liveMode, initialMode mode

	// clock is in Unix nanoseconds. Expire moves it, which spares each use a look at the time.
	clock atomic.Int64
	// warm counts the packed values that are decoded too.
	warm atomic.Int64
	// initials counts the watchers that are sending initial events.
	initials atomic.Int64
	swept    time.Time
}

// NewPool returns an empty pool.
func NewPool(config Config) *Pool {
	p := &Pool{config: config, swept: time.Now()}
	p.liveMode = mode{pool: p}
	p.initialMode = mode{pool: p, initial: true}
	p.recent.memory = config.Memory
	p.clock.Store(p.swept.UnixNano())
	return p
}

// Hold makes v, which is new, the value of an item's object.
func (p *Pool) Hold(v *Value, item storage.Item) {
	obj, heap, own := item.Object, 0, 0
	if p.config.KeepDecoded {
		// Decoded JSON gains most from sharing, so only that is worth a copy.
		_, isJSON := obj.(runtime.Unstructured)
		obj, heap, own = pack.Compact(obj, item.Shared || !isJSON)
	} else {
		v.packed, heap = p.objects.Object(obj)
	}
	v.heap = uint32(min(cmp.Or(heap, heapPerStoredByte*item.Size), math.MaxUint32))
	// What hardly packs, such as a random secret, is better left as it is.
	if v.isPacked() && v.packed.Heap() < heap*4/5 {
		return
	}
	v.packed = pack.Bytes{}
	d := &decoded{}
	d.get(func() (runtime.Object, int) { return obj, cmp.Or(own, int(v.heap)) })
	v.decoded.Store(d)
}

// Retire drops the lasting copies of a value that is not the current one of its key.
func (p *Pool) Retire(key string, v *Value) {
	v.retired.Store(true)
	p.check(key, v)
	p.cool(v)
	p.dropKept(v, func(*format) bool { return true })
}

// Expire drops the copies that have had their time. current yields the values
// that are not retired, by key.
func (p *Pool) Expire(now time.Time, current iter.Seq2[string, *Value]) {
	p.clock.Store(now.UnixNano())
	p.recent.expire(now)
	if now.Sub(p.swept) < sweepEvery {
		return
	}
	p.swept = now
	formatsEnded := p.formats.expire(now)
	if p.warm.Load() == 0 && !formatsEnded {
		return
	}
	unusedSince := now.Add(-decodedLifetime).UnixNano()
	for key, v := range current {
		if d := v.decoded.Load(); d != nil && d.used.Load() < unusedSince {
			p.check(key, v)
			p.cool(v)
		}
		if formatsEnded {
			p.dropKept(v, func(f *format) bool { return f.ended.Load() })
		}
	}
}

// Clear drops every copy. Events that are still on their way get none until Resume.
func (p *Pool) Clear(current iter.Seq2[string, *Value]) {
	for key, v := range current {
		p.Retire(key, v)
	}
	p.recent.suspend(true)
}

// Resume undoes Clear, for a caller who will call Expire.
func (p *Pool) Resume() { p.recent.suspend(false) }
