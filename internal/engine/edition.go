package engine

import (
	"sync/atomic"
	"time"

	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/storage"
)

// edition is what readers see of the cache. It never changes.
type edition struct {
	// era is nil while the cache is filling.
	era      *era
	state    *index.State
	revision int64
	// healings tells apart the states of one revision, as core.healings does.
	healings int

	// feed is nil from a break until the state has been compared with the
	// source's. Such an edition may be from before a restore.
	feed storage.Feed
	// cutOff is when feed became nil.
	cutOff time.Time

	// stale is closed once there is a newer edition.
	stale chan struct{}
}

// filled reports whether the edition can serve a read that may be stale.
func (ed *edition) filled() bool { return ed.era != nil && ed.era.ctx.Err() == nil }

// live reports whether the edition can serve a consistent read, and seed a write.
func (ed *edition) live() bool { return ed.filled() && ed.feed != nil }

// meanSize is the mean stored size of the objects, or zero.
func (ed *edition) meanSize() int64 {
	if ed.state == nil {
		return 0
	}
	return ed.state.Bytes() / int64(max(1, ed.state.Len()))
}

// shelf holds the newest edition. The writer publishes, and anyone may load.
//
// Invariant: within an era, each edition's revision is at least that of the one before.
type shelf struct{ current atomic.Pointer[edition] }

func newShelf() *shelf {
	s := &shelf{}
	s.clear()
	return s
}

func (s *shelf) load() *edition { return s.current.Load() }

// publish swaps the edition first, and wakes those who wait for it second.
func (s *shelf) publish(ed edition) {
	ed.stale = make(chan struct{})
	old := s.current.Swap(&ed)
	if old != nil {
		close(old.stale)
	}
}

// clear publishes that the cache is filling.
func (s *shelf) clear() { s.publish(edition{cutOff: time.Now()}) }
