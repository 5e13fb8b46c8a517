package shared

import (
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/internal/engine/memory"
)

const (
	// recentLifetime is long enough for watchers that run together to meet.
	recentLifetime = 5 * time.Second
	// recentBudget bounds the bytes of one pool's recent encodings.
	recentBudget = 64 << 20
	// recentOverhead is what one takes beside its bytes.
	recentOverhead = 192
)

// encodingKey says what an encoding is of.
type encodingKey struct {
	id runtime.Identifier
	// decoded stands for the object that a handle's getters read.
	decoded bool
	// gone says that it shows the value at the revision that deleted or replaced it.
	gone bool
}

// encoding is a Value in one format. Whoever needs it first makes it.
type encoding struct {
	encodingKey
	next *encoding

	once sync.Once
	// data stays nil if the encoding cannot be shared.
	data   []byte
	object runtime.Object
	// offered says that data has been offered for keeping.
	offered atomic.Bool
}

// encoding finds or adds one. The list only grows, until it is dropped whole.
func (v *Value) encoding(key encodingKey) *encoding {
	for {
		first := v.recent.Load()
		for e := first; e != nil; e = e.next {
			if e.encodingKey == key {
				return e
			}
		}
		e := &encoding{encodingKey: key, next: first}
		if v.recent.CompareAndSwap(first, e) {
			return e
		}
	}
}

// recentEncodings decides how long those live. Any goroutine may use it.
//
// Invariant: held is in order of age, oldest first, and bytes is its sum and within the budget.
type recentEncodings struct {
	memory *memory.Bound

	mu    sync.Mutex
	held  []held
	bytes int
	// suspended holds nothing, as no one would expire it.
	suspended bool
}

type held struct {
	value *Value
	bytes int
	since time.Time
}

// hold accounts for a new encoding of v. Older ones make room for it or, if they cannot, it is dropped.
func (r *recentEncodings) hold(v *Value, bytes int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	bytes += recentOverhead
	for r.suspended || r.bytes+bytes > recentBudget || !r.memory.Take(bytes) {
		if len(r.held) == 0 {
			v.recent.Store(nil)
			return
		}
		r.dropOldest()
	}
	r.held = append(r.held, held{v, bytes, time.Now()})
	r.bytes += bytes
}

func (r *recentEncodings) expire(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.held) > 0 && now.Sub(r.held[0].since) >= recentLifetime {
		r.dropOldest()
	}
	if len(r.held) == 0 {
		r.held = nil
	}
}

// suspend drops all, and holds none until it is undone.
func (r *recentEncodings) suspend(suspended bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.suspended = suspended
	for suspended && len(r.held) > 0 {
		r.dropOldest()
	}
}

func (r *recentEncodings) dropOldest() {
	oldest := r.held[0]
	oldest.value.recent.Store(nil)
	r.bytes -= oldest.bytes
	r.memory.Release(oldest.bytes)
	r.held[0] = held{}
	r.held = r.held[1:]
}
