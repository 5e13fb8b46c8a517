package delivery

import (
	"io"

	"github.com/freshet-io/freshet/internal/monitor"
)

// SharedEvents is for tests.
type SharedEvents = sharedEvents

const SharedBytes, SharedLifetime = sharedBytes, sharedLifetime

func (s *sharedEvents) Deflate(plain []byte) []byte { return s.deflate(plain, &window{}) }

func ForgetSharedEvents() { recentEvents.forget() }

// NewMember returns the function that sends a live event to a client.
func NewMember() func([]byte) {
	m := &member{out: &gatherer{client: io.Discard, sent: &monitor.Counter{}}}
	return m.writeShared
}
