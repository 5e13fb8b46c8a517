package shared

// This file decides where the encoding of an event comes from.

import (
	"bytes"
	"io"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
)

type encodeFunc = func(runtime.Object, io.Writer) error

var (
	buffers    = sync.Pool{New: func() any { return new(bytes.Buffer) }}
	expansions = sync.Pool{New: func() any { return new([]byte) }}
)

// SendingInitial tells the pool that a watcher is sending initial events, until done is called.
func (p *Pool) SendingInitial() (done func()) {
	p.initials.Add(1)
	return func() { p.initials.Add(-1) }
}

// isTable reports whether an encoding is a table's row. That holds the object's age, so it is never reused.
func isTable(id runtime.Identifier) bool { return strings.Contains(string(id), "Kind=Table") }

func (p *Pool) encode(o *object, id runtime.Identifier, encode encodeFunc, w io.Writer) error {
	var f *format
	if o.initial && (p.formats.find(id) != nil || !isTable(id)) {
		f = p.formats.use(id, p.clock.Load())
	}
	kept := o.value.kept.Load().find(f)
	// With no one to share it with, an expansion need not outlast the write.
	if kept != nil && p.initials.Load() <= 1 {
		buffer := expansions.Get().(*[]byte)
		defer expansions.Put(buffer)
		*buffer = kept.packed.Expand(*buffer)
		_, err := w.Write(*buffer)
		return err
	}

	if f != nil && !p.mayKeep(o.value) && p.initials.Load() == 1 && o.value.recent.Load() == nil {
		return encode(o.GetObject(), w) // No one else would use this encoding, now or later.
	}

	e := p.recentEncoding(o, id, kept, encode)
	if e.data == nil {
		// A failure may pass, or be one caller's alone, so each caller encodes for itself.
		return encode(o.GetObject(), w)
	}
	if f != nil && kept == nil && e.offered.CompareAndSwap(false, true) {
		p.keep(o.value, f, e.data)
	}
	// The handler's buffers can take the bytes over without a copy.
	if splice, ok := w.(runtime.Splice); ok {
		splice.Splice(e.data)
		return nil
	}
	_, err := w.Write(e.data)
	return err
}

// recentEncoding returns the one that all watchers share for a few seconds. kept may be nil.
func (p *Pool) recentEncoding(o *object, id runtime.Identifier, kept *keptEncoding, encode encodeFunc) *encoding {
	e := o.value.encoding(encodingKey{id: id, gone: o.goneAt != 0})
	e.once.Do(func() {
		// A failure is held too. It then expires, and a later encoder can share again.
		defer func() { p.recent.hold(o.value, cap(e.data)) }()
		if kept != nil {
			e.data = kept.packed.Expand(nil)
			return
		}
		if isTable(id) {
			return
		}
		buffer := buffers.Get().(*bytes.Buffer)
		defer buffers.Put(buffer)
		buffer.Reset()
		if err := encode(o.GetObject(), buffer); err == nil {
			e.data = bytes.Clone(buffer.Bytes())
		}
	})
	return e
}

// read returns a value's object to look at. One that no list has decoded is kept for a few seconds.
func (p *Pool) read(v *Value) runtime.Object {
	if _, obj := v.peek(); obj != nil {
		return obj
	}
	e := v.encoding(encodingKey{decoded: true})
	e.once.Do(func() {
		e.object, _ = v.packed.SharedObject()
		p.recent.hold(v, int(v.heap))
	})
	return e.object
}
