package object

// This file decides where the encoding of an event comes from.

import (
	"io"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/internal/object/pack"
)

type encodeFunc = func(runtime.Object, io.Writer) error

var expansions = sync.Pool{New: func() any { return new([]byte) }}

// SendingInitial tells the pool that a watcher is sending initial events, until done is called.
func (p *Pool) SendingInitial() (done func()) {
	p.initials.Add(1)
	return func() { p.initials.Add(-1) }
}

// isTable reports whether an encoding is a Table row. A row shows the object's age, so it is shared only for a live event.
func isTable(id runtime.Identifier) bool { return strings.Contains(string(id), "Kind=Table") }

func (o *handle) CacheEncode(id runtime.Identifier, encode encodeFunc, w io.Writer) error {
	p := o.pool
	if o.origin == Initial && o.private == nil {
		if kept := o.value.kept.Load().find(p.formats.touch(id, p.clock.Load())); kept != nil {
			return kept.writeTo(w)
		}
		defer o.value.flags.Or(sent)
	}
	key, shareable := o.encodingKey(id)
	if !shareable {
		return encode(o.GetObject(), w)
	}
	e := p.recent.find(o.value, &key)
	e.once.Do(func() { o.fill(e, encode) })
	if e.data == nil {
		// The failure may be transient, or specific to one caller, so each caller encodes for itself.
		return encode(o.GetObject(), w)
	}
	// The handler's buffers can take the bytes over without a copy.
	if splice, ok := w.(runtime.Splice); ok {
		splice.Splice(e.data)
		return nil
	}
	_, err := w.Write(e.data)
	return err
}

// encodingKey returns the key to share this encoding under. shareable is false if no other watcher may use the encoding, or
// is likely to.
func (o *handle) encodingKey(id runtime.Identifier) (key encodingKey, shareable bool) {
	key = encodingKey{id: id, gone: o.goneAt != 0}
	switch {
	case o.origin == Live && o.private != nil:
		key.edited, shareable = pack.Fingerprint(o.private)
		return key, shareable
	case o.origin == Live:
		return key, true
	case o.private != nil || isTable(id):
		return key, false
	}
	mayExist := o.value.recent.Load() != nil
	return key, mayExist || o.origin == Replayed || o.pool.initials.Load() > 1 || o.pool.room(o.value) > 0
}

// fill encodes the object for all the watchers that wait for e.
func (o *handle) fill(e *encoding, encode encodeFunc) {
	var data []byte
	// This also runs if the encoder panics.
	defer func() {
		e.data = data
		if data == nil || o.origin == Initial && o.pool.keep(o.value, e.id, data) {
			o.pool.recent.remove(e)
		} else {
			o.pool.recent.hold(e, o.origin, cap(data))
		}
	}()
	if err := encode(o.GetObject(), e); err == nil {
		data = e.data
	}
}

func (k *keptEncoding) writeTo(w io.Writer) error {
	buffer := expansions.Get().(*[]byte)
	defer expansions.Put(buffer)
	*buffer = k.packed.Expand(*buffer)
	_, err := w.Write(*buffer)
	return err
}

// look returns a read-only object, whose resource version ignores goneAt. A packed value's copy is shared for a few seconds.
func (o *handle) look() runtime.Object {
	switch {
	case o.private != nil:
		return o.private
	case !o.value.IsPacked():
		return o.value.keptObject()
	}
	e := o.pool.recent.find(o.value, &encodingKey{decoded: true})
	e.once.Do(func() {
		e.object = o.value.Copy()
		o.pool.recent.hold(e, o.origin, int(o.value.heap))
	})
	return e.object
}
