package cache

// This file proves a cache fresh without its feed, by a comparison with the source.
//
// A healthy source can leave progress requests unanswered. kine on NATS does so for as long as its last write
// is a deletion, which takes one more revision than its event has. Upstream then sends each list to the source.

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/cache/replica"
)

const (
	// leastSilence is how long the feed must have been silent before a verification. It is less than a reader's wait,
	// because a write from just before the read may reach the cache after the read has begun.
	leastSilence = ReadTimeout / 2
	// verifyWait is how long a reader waits for a verification. A slower verification goes on, for later readers.
	verifyWait = time.Second
	// A resource within these bounds is verified whatever the source's budget. A verification takes about one call,
	// and follows a wait of 3 s. Without it, one list a second would go to the source.
	smallLen   = 10_000
	smallBytes = 32 << 20
)

// verdict is what verifications have found out about one snapshot.
type verdict struct {
	// currentAt is zero, or a later revision at which the source had the snapshot's state.
	currentAt atomic.Int64
	// differs says that the source has a change which the snapshot lacks.
	differs atomic.Bool
}

// at returns s as of a later revision with the same state. The cache itself never skips to
// that revision: the feed may still bring an object that has come and gone in between.
func (s *Snapshot) at(revision int64) *Snapshot {
	later := *s
	later.Revision = revision
	return &later
}

// furthest returns s as of the last revision at which its state is known to have been the source's.
func (s *Snapshot) furthest() *Snapshot {
	if verified := s.verdict.currentAt.Load(); verified > s.Revision {
		return s.at(verified)
	}
	return s
}

// verify returns a snapshot that has every write from before the call, or an error.
func (c *Cache) verify(ctx context.Context) (*Snapshot, error) {
	current, err := c.Origin.Revision(ctx)
	s := c.Current()
	switch {
	case err != nil:
		return nil, err
	case s.Live() && s.furthest().Revision >= current:
		return s.furthest(), nil
	case !s.Filled() || s.Revision > current || s.verdict.differs.Load() || !isSmall(s.State) && !c.mayCompare():
		return nil, ErrLagging
	case !s.Live() && c.comparing.Load() > 0:
		return nil, ErrLagging // The comparison after a break will tell.
	}
	// A silent feed may hide a restore, so keys and revisions would not be enough.
	err = c.findDifference(ctx, s.State, current, withValues)
	if errors.Is(err, replica.ErrMismatch) {
		s.verdict.differs.Store(true)
	}
	if err != nil {
		return nil, err
	}
	// Only a live snapshot is replaced when the source is restored.
	if s.Live() {
		s.verdict.currentAt.Store(current)
	}
	return s.at(current), nil
}

func isSmall(state *index.State) bool {
	return state.Len() <= smallLen && int64(state.Len())*state.MeanSize() <= smallBytes
}
