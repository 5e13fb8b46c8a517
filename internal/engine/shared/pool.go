// Package shared lets many watchers send one cached object, and one encoding of it.
package shared

import (
	"bytes"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
)

const (
	// lifetime is long enough for watchers that run together to meet.
	lifetime = 5 * time.Second
	// budget bounds the bytes of one pool.
	budget = 64 << 20
	// overhead is what an encoding takes beside its bytes.
	overhead = 128
)

// Value is an object that never changes, and its recent encodings.
// Any goroutine may encode it.
//
// Invariant: the list of encodings has each identifier at most once.
type Value struct {
	Object runtime.Object
	// encodings is the head of a list, which only grows until it is dropped whole.
	encodings atomic.Pointer[encoding]
}

// encoding is a Value in one format. Whoever needs it first makes it.
type encoding struct {
	id   runtime.Identifier
	next *encoding

	once sync.Once
	// data stays nil if the encoding cannot be shared.
	data []byte
}

// Pool decides how long encodings live. The zero value is ready for use.
// Any goroutine may use it.
//
// Invariant: held is in order of age, oldest first, and bytes is its sum and
// within the budget.
type Pool struct {
	mu    sync.Mutex
	held  []held
	bytes int
}

type held struct {
	value *Value
	bytes int
	since time.Time
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (p *Pool) encode(v *Value, id runtime.Identifier, encode func(runtime.Object, io.Writer) error, w io.Writer) error {
	e := v.encoding(id)
	e.once.Do(func() {
		// A failure is held too. It then expires, and a later encoder can share again.
		defer func() { p.hold(v, len(e.data)) }()
		if strings.Contains(string(id), "Kind=Table") {
			return // a row holds the object's age
		}
		buffer := buffers.Get().(*bytes.Buffer)
		defer buffers.Put(buffer)
		buffer.Reset()
		if err := encode(v.Object.DeepCopyObject(), buffer); err == nil {
			e.data = bytes.Clone(buffer.Bytes())
		}
	})
	if e.data == nil {
		// A failure may pass, or be one caller's alone, so each caller encodes for itself.
		return encode(v.Object.DeepCopyObject(), w)
	}
	// The handler's buffers can take the bytes over without a copy.
	if splice, ok := w.(runtime.Splice); ok {
		splice.Splice(e.data)
		return nil
	}
	_, err := w.Write(e.data)
	return err
}

func (v *Value) encoding(id runtime.Identifier) *encoding {
	for {
		first := v.encodings.Load()
		for e := first; e != nil; e = e.next {
			if e.id == id {
				return e
			}
		}
		e := &encoding{id: id, next: first}
		if v.encodings.CompareAndSwap(first, e) {
			return e
		}
	}
}

func (p *Pool) hold(v *Value, size int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	size += overhead
	p.held = append(p.held, held{v, size, time.Now()})
	p.bytes += size
	for p.bytes > budget {
		p.dropOldest()
	}
}

// Expire drops the encodings that have had their time.
func (p *Pool) Expire(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.held) > 0 && now.Sub(p.held[0].since) >= lifetime {
		p.dropOldest()
	}
	if len(p.held) == 0 {
		p.held = nil
	}
}

// Clear drops them all.
func (p *Pool) Clear() { p.Expire(time.Now().Add(lifetime)) }

func (p *Pool) dropOldest() {
	p.held[0].value.encodings.Store(nil)
	p.bytes -= p.held[0].bytes
	p.held[0] = held{}
	p.held = p.held[1:]
}
