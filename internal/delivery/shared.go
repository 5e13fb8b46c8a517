package delivery

import (
	"bytes"
	"slices"
	"sync"
	"time"
	"weak"
)

const (
	// sharedLifetime is long enough for all watchers that keep up to send the same event.
	sharedLifetime = time.Second
	// sharedBytes bounds the events and their compressed forms.
	sharedBytes = 8 << 20
	// sharedOverhead is the memory of an event or a compressed form, apart from its bytes.
	sharedOverhead = 256
	// windowBytes is how far back deflate can refer.
	windowBytes = 32 << 10
	// windowEvents bounds the earlier events that serve as the dictionary.
	windowEvents = 4
)

var recentEvents sharedEvents

// sharedEvents compresses each event once for all watchers that have had the same events before it. The key
// is the event's own bytes, so a watcher can only get what its handler wrote. Any goroutine may use it.
//
// It forgets all events at once, which costs one more compression of the events that are being sent.
type sharedEvents struct {
	mu     sync.RWMutex
	events map[string]*sharedEvent
	forms  map[formKey]*form
	bytes  int
}

type sharedEvent struct {
	plain string
	self  weak.Pointer[sharedEvent]
}

// window has the last events of a gzip member, newest first. With them as its dictionary, a similar event
// compresses to a fraction. The pointers are weak, so an idle watcher keeps no event alive.
type window [windowEvents]weak.Pointer[sharedEvent]

// form is an event, compressed with the events before it as the dictionary.
type form struct {
	once     sync.Once
	deflated []byte
}

type formKey struct {
	event  *sharedEvent
	before [windowEvents]*sharedEvent
}

// usable returns the window's events, up to the first that has been freed or is beyond deflate's reach.
func (w *window) usable() (events [windowEvents]*sharedEvent) {
	distance := 0
	for i := 0; i < len(w) && distance < windowBytes; i++ {
		if events[i] = w[i].Value(); events[i] == nil {
			break
		}
		distance += len(events[i].plain)
	}
	return events
}

// deflate returns blocks that end in a sync flush, and adds the event to the window. The blocks must not be changed.
func (s *sharedEvents) deflate(plain []byte, w *window) []byte {
	key, f := s.find(plain, w)
	copy(w[1:], w[:])
	w[0] = key.event.self
	f.once.Do(func() {
		f.deflated = compress(plain, key.before[:])
		s.mu.Lock()
		defer s.mu.Unlock()
		s.bytes += cap(f.deflated)
	})
	return f.deflated
}

func compress(plain []byte, before []*sharedEvent) []byte {
	dictionary := scratch.Get().(*bytes.Buffer)
	defer scratch.Put(dictionary)
	dictionary.Reset()
	for _, event := range slices.Backward(before) {
		if event != nil {
			dictionary.WriteString(event.plain[max(0, len(event.plain)-windowBytes):])
		}
	}
	var out bytes.Buffer
	compressor := takeCompressor(&out, dictionary.Bytes())
	_, _ = compressor.Write(plain) // A buffer takes everything.
	returnCompressor(compressor)
	return out.Bytes()
}

func (s *sharedEvents) find(plain []byte, w *window) (formKey, *form) {
	key := formKey{before: w.usable()}
	s.mu.RLock()
	key.event = s.events[string(plain)]
	f := s.forms[key]
	s.mu.RUnlock()
	if f != nil {
		return key, f
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.events == nil {
		time.AfterFunc(sharedLifetime, s.forget)
	}
	if s.events == nil || s.bytes > sharedBytes {
		s.events, s.forms, s.bytes = map[string]*sharedEvent{}, map[formKey]*form{}, 0
	}
	if key.event = s.events[string(plain)]; key.event == nil {
		key.event = &sharedEvent{plain: string(plain)}
		key.event.self = weak.Make(key.event)
		s.events[key.event.plain] = key.event
		s.bytes += len(plain) + sharedOverhead
	}
	if s.forms[key] == nil {
		s.forms[key] = &form{}
		s.bytes += sharedOverhead
	}
	return key, s.forms[key]
}

func (s *sharedEvents) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events, s.forms = nil, nil
}
