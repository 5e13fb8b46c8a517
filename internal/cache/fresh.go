package cache

// This file makes readers wait for a snapshot that is new enough.
//
// Invariant: the cache asks for progress only while a reader waits, and only a source that is supported.

import (
	"context"
	"errors"
	"time"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/coalesce"
	"github.com/freshet-io/freshet/internal/base/request"
)

const (
	// ReadTimeout is how long a read usually waits for the cache to reach a revision.
	ReadTimeout = 3 * time.Second
	// startTimeout is how long after their start a fill and the capability check are
	// waited for. Later requests do not wait at all, because they would hold their seats.
	startTimeout = time.Second
)

// These say why the cache has no snapshot for a read. Each completes "the cache of pods".
// The first ends in upstream's words for the same.
var (
	ErrFilling    = errors.New("is being filled: storage is (re)initializing")
	ErrLagging    = errors.New("is behind its source")
	ErrNoProgress = errors.New("cannot ask its source for progress")
	ErrSilent     = coalesce.ErrNoAnswer
)

// Unavailable reports whether err is one of those.
func Unavailable(err error) bool {
	return errors.Is(err, ErrFilling) || errors.Is(err, ErrLagging) || errors.Is(err, ErrNoProgress) || errors.Is(err, ErrSilent)
}

// target is the revision that a reader waits for.
type target struct {
	revision int64
	// current says that the revision was read from the source for this reader.
	// So the source has it, and only a live snapshot will do.
	current bool
}

func (t target) metBy(s *Snapshot) bool {
	return s.Filled() && s.Revision >= t.revision && (s.Live() || !t.current)
}

// Snapshot returns one that is no older than age allows. Its errors are the
// Unavailable ones, "too large resource version", and the source's.
func (c *Cache) Snapshot(ctx context.Context, age request.Age, timeout time.Duration) (s *Snapshot, err error) {
	defer func() {
		if err == nil {
			request.Mark(ctx, request.EventFresh)
		}
	}()
	began, t := time.Now(), target{revision: age.Revision, current: age.Latest}
	if s := c.Current(); !age.Latest && t.metBy(s) {
		request.Mark(ctx, request.EventWaiting)
		return s, nil
	}
	if age.Latest && c.AwaitCapability(ctx).State != feature.Supported {
		return nil, ErrNoProgress
	}
	s, err = c.AwaitFill(ctx)
	if err != nil {
		return nil, err
	}
	if !t.metBy(s) && c.AwaitCapability(ctx).State != feature.Supported {
		return nil, ErrNoProgress
	}
	if age.Latest {
		t.revision, err = c.readTarget(ctx, s, began.Add(timeout))
		if err != nil {
			return nil, err
		}
	}

	request.Mark(ctx, request.EventWaiting)
	defer c.Metrics.Waited(began)
	return c.awaitOrVerify(ctx, t, began, timeout)
}

// awaitOrVerify waits for the feed. After each ReadTimeout in vain, it looks for another cause than lag.
func (c *Cache) awaitOrVerify(ctx context.Context, t target, began time.Time, timeout time.Duration) (*Snapshot, error) {
	for waited := ReadTimeout; ; waited += ReadTimeout {
		s, err := c.awaitTarget(ctx, t, began.Add(min(waited, timeout)))
		if !errors.Is(err, ErrLagging) {
			return s, err
		}
		// The revision may not have been written yet.
		if !t.current {
			if err := c.CheckRevision(ctx, t.revision, 0); err != nil {
				return nil, err
			}
		}
		// A feed that delivers is only late. One that does not may have nothing to deliver.
		if timeout >= ReadTimeout && time.Since(c.Current().reachedAt) >= leastSilence {
			s, err := c.verifications.Do(ctx, time.Now().Add(verifyWait))
			if err == nil && (t.current || s.Revision >= t.revision) {
				return s, nil
			}
		}
		if waited >= timeout || c.running.Context().Err() != nil {
			return nil, ErrLagging
		}
	}
}

// readTarget returns the revision that a consistent read must wait for.
func (c *Cache) readTarget(ctx context.Context, s *Snapshot, deadline time.Time) (int64, error) {
	if s.Live() && c.progress.sendEarly(s) {
		s.RequestProgress()
	}
	current, err := c.SourceRevision(ctx, time.Until(deadline))
	if err != nil {
		return 0, err
	}
	request.Mark(ctx, request.EventRevision)
	c.progress.found(s.Revision < current)
	return current, nil
}

func (c *Cache) awaitTarget(ctx context.Context, t target, deadline time.Time) (*Snapshot, error) {
	for waited := false; ; waited = true {
		s := c.Current()
		furthest := s.furthest()
		met := t.metBy(furthest)
		if met && waited {
			c.progress.satisfied()
		}
		switch {
		case met:
			return furthest, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case c.Capability().State != feature.Supported:
			return nil, ErrNoProgress
		case c.expired(deadline):
			return nil, ErrLagging
		}
		c.waitFor(ctx, s.stale, c.requestProgress(s, t))
	}
}

// requestProgress sends a request if one is due, and returns when to look again.
func (c *Cache) requestProgress(s *Snapshot, t target) time.Time {
	if !s.Live() {
		return time.Now().Add(lastProgressRetry)
	}
	if t.current {
		c.lag.note(s, t.revision)
	}
	send, next := c.progress.due(s, t)
	if send {
		s.RequestProgress()
	}
	return next
}

// AwaitEvent waits for a change that the feed is sure to bring, so it needs no
// progress report. It returns the snapshot then, or after the timeout.
func (c *Cache) AwaitEvent(ctx context.Context, revision int64, timeout time.Duration) *Snapshot {
	for deadline := time.Now().Add(timeout); ; {
		s := c.Current()
		if !s.Live() || s.Revision >= revision {
			return s
		}
		c.lag.note(s, revision)
		if !c.waitFor(ctx, s.stale, deadline) {
			return s
		}
	}
}

// AwaitFill returns the current snapshot. It waits for one only at the start of a fill.
func (c *Cache) AwaitFill(ctx context.Context) (*Snapshot, error) {
	for deadline := time.Now().Add(startTimeout); ; {
		s := c.Current()
		if s.Filled() {
			return s, nil
		}
		if sooner := s.cutOff.Add(startTimeout); s.epoch == nil && sooner.Before(deadline) {
			deadline = sooner
		}
		if !c.waitFor(ctx, s.stale, deadline) {
			return nil, ErrFilling
		}
	}
}

// Capability tells whether the source can answer progress requests.
func (c *Cache) Capability() feature.Status {
	status, _ := c.Features.RequestWatchProgress()
	return status
}

// AwaitCapability is Capability, but waits for it to be known just after the start or a fill.
func (c *Cache) AwaitCapability(ctx context.Context) feature.Status {
	since := c.created
	if s := c.Current(); s.epoch != nil {
		since = s.epoch.filledAt
	}
	for {
		status, stale := c.Features.RequestWatchProgress()
		if status.State != feature.Unknown || !c.waitFor(ctx, stale, since.Add(startTimeout)) {
			return status
		}
	}
}

// expired reports whether a deadline has come, or the cache is closed.
func (c *Cache) expired(deadline time.Time) bool {
	return !time.Now().Before(deadline) || c.running.Context().Err() != nil
}

// waitFor reports whether the event came before the deadline.
func (c *Cache) waitFor(ctx context.Context, event <-chan struct{}, deadline time.Time) bool {
	select {
	case <-event:
		return true
	case <-time.After(time.Until(deadline)):
	case <-ctx.Done():
	case <-c.running.Context().Done():
	}
	return false
}
