package cache

// This file reads the source's current revision for all who need it, and so notices a restore.

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/storage"
)

const (
	revisionTimeout  = 10 * time.Second
	revisionOvertake = 250 * time.Millisecond
	// To a distant source, distantReads are under way at once. Sharing then adds only a part of a round trip.
	distantReads = 4
	// revisionPoll is how often the source is asked, while anyone waits for it to reach a revision.
	revisionPoll = 100 * time.Millisecond
	// nearRoundTrip is the longest at which a second round trip costs less than sharing reads saves.
	nearRoundTrip = 2 * time.Millisecond

	// A source may report a revision that trails its feed for a moment. Only a source
	// that stays behind for confirmTime has been restored.
	confirmTime  = time.Second
	firstConfirm = 2 * time.Millisecond
)

// revisionRead says that the source was at a revision when a read began.
type revisionRead struct {
	revision int64
	began    time.Time
}

// SourceRevision returns a revision that has every write from before the call.
func (c *Cache) SourceRevision(ctx context.Context, timeout time.Duration) (int64, error) {
	began := time.Now()
	revision, err := c.revisionReads.Do(ctx, began.Add(timeout))
	apirequest.TrackStorageLatency(ctx, time.Since(began))
	if errors.Is(err, ErrSilent) {
		c.lag.unanswered(began)
	}
	return revision, err
}

// CheckRevision fails with "too large resource version", unless the source reaches a revision in time.
func (c *Cache) CheckRevision(ctx context.Context, revision int64, timeout time.Duration) error {
	for deadline := time.Now().Add(timeout); revision > c.Current().Revision; {
		current, err := c.recentRevision(ctx)
		if err != nil || current >= revision {
			return err
		}
		if c.expired(deadline) || ctx.Err() != nil {
			return request.TooLarge(revision, current)
		}
		c.waitFor(ctx, nil, time.Now().Add(revisionPoll))
	}
	return nil
}

// recentRevision is SourceRevision for those who poll. Its answer may be revisionPoll old.
func (c *Cache) recentRevision(ctx context.Context) (int64, error) {
	if last := c.lastRead.Load(); last != nil && time.Since(last.began) < revisionPoll {
		return last.revision, nil
	}
	return c.SourceRevision(ctx, ReadTimeout)
}

func (c *Cache) overtakeAfter(running int) time.Duration {
	if c.SourceIsNear() || running > distantReads {
		return revisionOvertake
	}
	return min(c.roundTrip.load()/distantReads, revisionOvertake)
}

func (c *Cache) readRevision(ctx context.Context) (int64, error) {
	// The snapshot is taken first: afterwards, the feed may rightly have passed the result.
	before, began := c.Current(), time.Now()
	var reached int64
	if before.Filled() {
		reached = max(before.Revision, before.epoch.seen.Load())
	}
	for pause := firstConfirm; ; pause *= 2 {
		current, err := c.askRevision(ctx)
		if err != nil {
			return 0, err
		}
		c.lag.answered()
		if current < reached {
			if pause < confirmTime {
				group.Sleep(ctx, pause)
				continue
			}
			before.epoch.end(fmt.Errorf("the source went back to revision %d: %w", current, storage.ErrFutureRevision))
		}
		before.SawSourceAt(current)
		c.lastRead.Store(&revisionRead{current, began})
		return current, nil
	}
}

// SawSourceAt records a revision that was read from the source after the snapshot was taken. A restore to before it is then noticed.
func (s *Snapshot) SawSourceAt(revision int64) {
	for s.Filled() {
		seen := s.epoch.seen.Load()
		if revision <= seen || s.epoch.seen.CompareAndSwap(seen, revision) {
			return
		}
	}
}

// askRevision makes a call that is not shared.
func (c *Cache) askRevision(ctx context.Context) (current int64, err error) {
	err = c.MeasureRoundTrip(func() error {
		read, err := c.Source.GetCurrentResourceVersion(ctx)
		current = int64(read)
		return err
	})
	if errors.Is(err, storage.ErrUnavailable) {
		return 0, fmt.Errorf("%w: %w", ErrSilent, err)
	}
	return current, err
}

// roundTrip estimates the round trip to the source, without the delays that load
// adds. So it falls at once, and rises slowly. It is zero until a call has been timed.
type roundTrip struct{ nanoseconds atomic.Int64 }

func (r *roundTrip) load() time.Duration { return time.Duration(r.nanoseconds.Load()) }

// MeasureRoundTrip times a small call to the source. A call that fails may not have gone all the way.
func (c *Cache) MeasureRoundTrip(call func() error) error {
	began := time.Now()
	if err := call(); err != nil {
		return err
	}
	took := max(time.Since(began), time.Microsecond)
	if known := c.roundTrip.load(); known > 0 {
		took = min(took, known+known/64)
	}
	c.roundTrip.nanoseconds.Store(int64(took))
	return nil
}

// SourceIsNear reports whether a second round trip to the source is cheap.
func (c *Cache) SourceIsNear() bool { return c.roundTrip.load() <= nearRoundTrip }
