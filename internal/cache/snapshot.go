package cache

import (
	"context"
	"time"

	"github.com/freshet-io/freshet/internal/cache/catchup"
	"github.com/freshet-io/freshet/internal/cache/eventlog"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
)

// Snapshot is the cache at one revision. It never changes.
//
// Invariant: within an epoch, each snapshot's revision is at least that of the one before.
type Snapshot struct {
	// State is nil while the cache is filling, and so is epoch.
	State    *index.State
	Revision int64
	// Changes counts the changes that the cache has applied since its start, in all epochs. It is zero while the cache is filling.
	Changes int64
	epoch   *epoch

	// feed is nil from a break of the feed until the state has been compared with the
	// source's. A snapshot without a feed may be from before a restore.
	feed storage.Feed
	// reachedAt is when the cache first had this revision.
	reachedAt time.Time
	// cutOff is when feed became nil.
	cutOff time.Time
	// stale is closed once there is a newer snapshot.
	stale chan struct{}
	// verdict is what later comparisons with the source have found out about this snapshot.
	verdict *verdict
}

// Current returns the newest snapshot, however old that is. It never waits.
func (c *Cache) Current() *Snapshot { return c.current.Load() }

// publish swaps in a snapshot. Only then does it wake the waiting readers, and the subscribers that have new events.
func (c *Cache) publish(s Snapshot) {
	s.stale, s.verdict, s.reachedAt = make(chan struct{}), &verdict{}, time.Now()
	if last := c.Current(); last != nil && last.Revision == s.Revision {
		s.reachedAt = last.reachedAt
	}
	if old := c.current.Swap(&s); old != nil {
		close(old.stale)
	}
	if s.epoch != nil {
		s.epoch.waker.Wake(s.epoch.log.Woken())
	}
}

// Stale is closed once there is a newer snapshot.
func (s *Snapshot) Stale() <-chan struct{} { return s.stale }

// Filled reports whether the snapshot can serve a read that may be stale.
func (s *Snapshot) Filled() bool { return s.epoch != nil && s.epoch.ctx.Err() == nil }

// Live reports whether the snapshot can serve a consistent read, and seed a write.
func (s *Snapshot) Live() bool { return s.Filled() && s.feed != nil && !s.feed.Broken() }

// Ready is Filled, except when many objects, and more than half of all, cannot be read.
// A webhook or a key service is then probably down, so the fill does not count as finished.
func (s *Snapshot) Ready() bool {
	return s.Filled() && (s.State.BadLen() < healFailures || s.State.BadLen() <= s.State.Len()/2)
}

// Epoch counts the fills up to this snapshot. A revision stands for the same content only within one epoch.
func (s *Snapshot) Epoch() int { return s.epoch.number }

// StateAt returns the state at another revision, or nil if the history does not have it.
func (s *Snapshot) StateAt(revision int64) *index.State {
	if revision == s.Revision {
		return s.State // A verified snapshot is ahead of the log.
	}
	return s.epoch.log.StateAt(revision)
}

// requestProgress does nothing if the snapshot has no feed.
func (s *Snapshot) requestProgress() {
	if s.feed != nil {
		s.feed.RequestProgress()
	}
}

// CheckStart fails with 410 if no subscription may start after a revision.
//
// A revision that the source has compacted is refused even if the log has it, so that all servers agree.
// But a subscriber that has missed no event is served, however old its revision is.
func (s *Snapshot) CheckStart(after, compacted int64) error {
	if after < s.epoch.oldestStart || s.epoch.log.Changed(after, compacted) {
		return catchup.TooOld(after, max(s.epoch.oldestStart, compacted), "")
	}
	return nil
}

// Subscription reads the revisions of one epoch in order. It has one reader at a time.
type Subscription struct {
	*eventlog.Cursor
	epoch *epoch
	// caughtUp is the end of the history that the source has read for this subscriber.
	caughtUp int64
}

// Subscribe follows the revisions after a given one, within the snapshot's epoch. wake is called when a
// revision may concern the scope and the terms, and must not block. The caller must Close the subscription.
func (s *Snapshot) Subscribe(after int64, scope storage.Range, terms []index.Term, wake func()) *Subscription {
	return &Subscription{Cursor: s.epoch.log.Open(after, scope, terms, wake), epoch: s.epoch}
}

// Context ends when the cache is rebuilt or closed.
func (s *Subscription) Context() context.Context { return s.epoch.ctx }

// Next appends the next records. If the log no longer has them, it waits for the source's history.
func (s *Subscription) Next(ctx context.Context, into []*eventlog.Record) (eventlog.Reading, error) {
	read := s.Read(into)
	if !read.Gone {
		return read, nil
	}
	read, err := s.epoch.catchUp.Read(ctx, into, read.Position, &s.caughtUp)
	if err == nil {
		s.Skip(read.Position)
	}
	return read, err
}
