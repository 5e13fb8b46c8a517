package object

import (
	"crypto/sha256"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/internal/object/memory"
)

const (
	// recentLifetime is long enough for concurrent watchers to share an encoding.
	recentLifetime = 5 * time.Second
	// recentBudget bounds the bytes of one pool's encodings of live events. Replayed events have a second budget of this
	// size.
	recentBudget = 64 << 20
	// initialBudget bounds the encodings of initial events that are too large to keep. It is small, because upstream holds
	// no such encodings.
	initialBudget = 4 << 20
	// recentOverhead is what an encoding takes beside its bytes.
	recentOverhead = 192
	// maxEncodings bounds the encodings of one value. A hook may edit each watcher's event differently.
	maxEncodings = 32
)

// encodingKey identifies one of a value's encodings.
type encodingKey struct {
	id runtime.Identifier
	// decoded marks the entry that holds no encoding, but the object that a handle's getters read.
	decoded bool
	// gone means that the encoding has the revision that deleted or replaced the value.
	gone bool
	// edited, unless zero, is the fingerprint of what a handle's setters have made of the value.
	edited [sha256.Size]byte
}

// encoding is a Value in one format. The first watcher that needs it fills it in, and then calls hold or remove.
type encoding struct {
	encodingKey
	value *Value
	next  atomic.Pointer[encoding]

	once sync.Once
	// data stays nil if the encoder failed.
	data   []byte
	object runtime.Object
}

// Write implements io.Writer.
func (e *encoding) Write(p []byte) (int, error) {
	e.data = append(e.data, p...)
	return len(p), nil
}

// findEncoding returns nil and the number of the value's encodings, if none has the key.
func (v *Value) findEncoding(key *encodingKey) (_ *encoding, count int) {
	for e := v.recent.Load(); e != nil; e = e.next.Load() {
		if e.encodingKey == *key {
			return e, 0
		}
		count++
	}
	return nil, count
}

// recentEncodings decides how long a pool's encodings live. It is safe for concurrent use.
type recentEncodings struct {
	// mu guards the queues, and every change to a value's list.
	mu     sync.Mutex
	queues [origins]queue
	// While suspended is set, no encoding is held, because nothing would expire it.
	suspended bool
}

// queue has the encodings that were made for events of one origin.
//
// Invariant: held is in order of age, oldest first, and bytes is its sum and within the budget.
type queue struct {
	budget int
	memory *memory.Bound
	held   []held
	bytes  int
}

type held struct {
	*encoding
	bytes int
	since time.Time
}

func (r *recentEncodings) init(bound *memory.Bound) {
	// Live events are exempt from the memory bound. Otherwise a full bound would make each watcher encode every event.
	r.queues[Live] = queue{budget: recentBudget}
	r.queues[Replayed] = queue{budget: recentBudget, memory: bound}
	r.queues[Initial] = queue{budget: initialBudget, memory: bound}
}

// find returns a value's encoding, and adds an empty encoding if there is none. Beyond maxEncodings, the new encoding is not
// shared.
func (r *recentEncodings) find(v *Value, key *encodingKey) *encoding {
	if e, _ := v.findEncoding(key); e != nil {
		return e
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	e, count := v.findEncoding(key)
	if e != nil {
		return e
	}
	e = &encoding{encodingKey: *key}
	if count < maxEncodings {
		e.value = v
		e.next.Store(v.recent.Load())
		v.recent.Store(e)
	}
	return e
}

// hold keeps a new encoding, and drops older encodings to make room. If there is still no room, it removes the new encoding.
func (r *recentEncodings) hold(e *encoding, origin Origin, bytes int) {
	if e.value == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	q := &r.queues[origin]
	bytes += recentOverhead
	for r.suspended || q.bytes+bytes > q.budget || !q.memory.Take(bytes) {
		if len(q.held) == 0 {
			e.unlink()
			return
		}
		q.dropOldest()
	}
	q.held = append(q.held, held{e, bytes, time.Now()})
	q.bytes += bytes
}

// remove is for a new encoding that no later watcher needs.
func (r *recentEncodings) remove(e *encoding) {
	if e.value == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	e.unlink()
}

func (r *recentEncodings) expire(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dropWhile(func(h held) bool { return now.Sub(h.since) >= recentLifetime })
}

// suspend(true) drops all encodings, and holds no more until suspend(false).
func (r *recentEncodings) suspend(suspended bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.suspended = suspended
	r.dropWhile(func(held) bool { return suspended })
}

func (r *recentEncodings) heap() (bytes int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range r.queues {
		bytes += r.queues[i].bytes
	}
	return bytes
}

func (r *recentEncodings) dropWhile(drop func(held) bool) {
	for i := range r.queues {
		q := &r.queues[i]
		for len(q.held) > 0 && drop(q.held[0]) {
			q.dropOldest()
		}
		if len(q.held) == 0 {
			q.held = nil
		}
	}
}

func (q *queue) dropOldest() {
	oldest := q.held[0]
	oldest.unlink()
	q.bytes -= oldest.bytes
	q.memory.Release(oldest.bytes)
	q.held[0] = held{}
	q.held = q.held[1:]
}

// unlink takes the encoding out of its value's list.
func (e *encoding) unlink() {
	link := &e.value.recent
	for link.Load() != e {
		link = &link.Load().next
	}
	link.Store(e.next.Load())
}
