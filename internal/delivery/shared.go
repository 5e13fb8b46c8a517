package delivery

import (
	"bytes"
	"sync"
	"time"
)

const (
	// sharedLifetime is long enough for the watchers that keep up to meet.
	sharedLifetime = time.Second
	// sharedBytes bounds the events, without their compressed forms, which are hardly larger.
	sharedBytes = 8 << 20
	// sharedOverhead is what an event takes beside its bytes.
	sharedOverhead = 128
)

var recentEvents sharedEvents

// sharedEvents compresses each event once for all its watchers. The key is the event's
// own bytes, so a watcher can only get what its handler wrote. Any goroutine may use it.
//
// It forgets all at once, which costs one more compression of the events that are under way.
type sharedEvents struct {
	mu     sync.RWMutex
	events map[string]*sharedEvent
	bytes  int
}

type sharedEvent struct {
	once     sync.Once
	deflated []byte
}

// deflate returns blocks that end in a sync flush. They must not be changed.
func (s *sharedEvents) deflate(plain []byte) []byte {
	event := s.find(plain)
	event.once.Do(func() {
		var out bytes.Buffer
		compressor := takeCompressor(&out)
		_, _ = compressor.Write(plain) // A buffer takes everything.
		returnCompressor(compressor)
		event.deflated = out.Bytes()
	})
	return event.deflated
}

func (s *sharedEvents) find(plain []byte) *sharedEvent {
	s.mu.RLock()
	event := s.events[string(plain)]
	s.mu.RUnlock()
	if event != nil {
		return event
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if event := s.events[string(plain)]; event != nil {
		return event
	}
	if s.events == nil {
		time.AfterFunc(sharedLifetime, s.forget)
	}
	if s.events == nil || s.bytes+len(plain) > sharedBytes {
		s.events = map[string]*sharedEvent{}
		s.bytes = 0
	}
	event = &sharedEvent{}
	s.events[string(plain)] = event
	s.bytes += len(plain) + sharedOverhead
	return event
}

func (s *sharedEvents) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.events = nil
}
