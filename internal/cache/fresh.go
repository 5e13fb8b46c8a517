package cache

// This file makes readers wait for a snapshot that is new enough.
//
// Invariant: the cache asks for progress only while a reader waits, and only if the source supports progress requests.

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/coalesce"
	"github.com/freshet-io/freshet/internal/base/request"
)

const (
	// ReadTimeout is how long a read waits by default for the cache to reach a revision.
	ReadTimeout = 3 * time.Second
	// For startTimeout after a fill or the capability check begins, requests wait for it. Later requests
	// do not wait at all, because they would hold their seats in priority and fairness.
	startTimeout = time.Second
)

// These errors say why the cache has no snapshot for a read. Each completes the sentence "the cache of pods ...".
// ErrFilling ends in upstream's words for the same state.
var (
	ErrFilling    = errors.New("is being filled: storage is (re)initializing")
	ErrLagging    = errors.New("is behind its source")
	ErrNoProgress = errors.New("cannot ask its source for progress")
	ErrSilent     = coalesce.ErrNoAnswer
)

// Unavailable reports whether err says that the cache has no snapshot for now.
func Unavailable(err error) bool {
	return errors.Is(err, ErrFilling) || errors.Is(err, ErrLagging) || errors.Is(err, ErrNoProgress) || errors.Is(err, ErrSilent)
}

// Freshness says which snapshots a reader accepts. The zero value accepts any filled snapshot.
type Freshness struct {
	// Latest asks for every write from before the call.
	Latest bool
	// Revision is the oldest revision accepted.
	Revision int64
	// HasEvent says that Revision has changed this resource. The feed is sure to bring
	// that change, so the source is asked for nothing. Only a live snapshot is accepted.
	HasEvent bool
	// FillOnly accepts any filled snapshot, and records no wait in the trace or the metrics. The other fields are ignored.
	FillOnly bool
	// Timeout bounds the wait. The default is ReadTimeout.
	Timeout time.Duration
}

// target is the revision that a reader waits for.
type target struct {
	revision int64
	// current says that the revision was read from the source for this reader.
	// So the source is known to have the revision, and the snapshot must be live.
	current bool
}

func (t target) metBy(s *Snapshot) bool {
	return s.Filled() && s.Revision >= t.revision && (s.Live() || !t.current)
}

// Snapshot waits for a snapshot that is fresh enough. It fails with an error for which
// Unavailable is true, with "too large resource version", or with the source's error.
func (c *Cache) Snapshot(ctx context.Context, wanted Freshness) (*Snapshot, error) {
	wanted.Timeout = cmp.Or(wanted.Timeout, ReadTimeout)
	switch {
	case wanted.FillOnly:
		return c.awaitFill(ctx)
	case wanted.HasEvent:
		return c.awaitEvent(ctx, wanted)
	}
	s, err := c.awaitProgress(ctx, wanted)
	if err == nil {
		request.Mark(ctx, request.EventFresh)
	}
	return s, err
}

// awaitProgress waits for a revision that may have no event for this resource.
func (c *Cache) awaitProgress(ctx context.Context, wanted Freshness) (*Snapshot, error) {
	began, t := time.Now(), target{revision: wanted.Revision, current: wanted.Latest}
	if s := c.Current(); !wanted.Latest && t.metBy(s) {
		request.Mark(ctx, request.EventWaiting)
		return s, nil
	}
	if wanted.Latest && c.Origin.AwaitCapability(ctx).State != feature.Supported {
		return nil, ErrNoProgress
	}
	s, err := c.awaitFill(ctx)
	if err != nil {
		return nil, err
	}
	if !t.metBy(s) && c.Origin.AwaitCapability(ctx).State != feature.Supported {
		return nil, ErrNoProgress
	}
	if wanted.Latest {
		t.revision, err = c.readTarget(ctx, s, began.Add(wanted.Timeout))
		if err != nil {
			return nil, err
		}
	}

	request.Mark(ctx, request.EventWaiting)
	defer c.Metrics.Waited(began)
	return c.awaitOrVerify(ctx, t, began, wanted.Timeout)
}

// awaitOrVerify waits for the feed to reach the target. After each ReadTimeout without success, it looks for a cause other than lag.
func (c *Cache) awaitOrVerify(ctx context.Context, t target, began time.Time, timeout time.Duration) (*Snapshot, error) {
	for waited := ReadTimeout; ; waited += ReadTimeout {
		s, err := c.awaitTarget(ctx, t, began.Add(min(waited, timeout)))
		if !errors.Is(err, ErrLagging) {
			return s, err
		}
		// The revision may not have been written yet.
		if !t.current {
			if err := c.Origin.awaitRevision(ctx, t.revision, time.Now()); err != nil {
				return nil, err
			}
		}
		// A feed that delivers is only late. A silent feed may have nothing to deliver, which a comparison can prove.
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
		s.requestProgress()
	}
	current, err := c.Origin.revisionWithin(ctx, time.Until(deadline))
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
		c.waitFor(ctx, s.stale, c.requestProgressIfDue(s, t))
	}
}

// requestProgressIfDue returns the time at which to call it again.
func (c *Cache) requestProgressIfDue(s *Snapshot, t target) time.Time {
	if !s.Live() {
		return time.Now().Add(lastProgressRetry)
	}
	if t.current {
		c.lag.note(s, t.revision)
	}
	send, next := c.progress.due(s, t)
	if send {
		s.requestProgress()
	}
	return next
}

// awaitEvent waits for a change that the feed is sure to bring.
func (c *Cache) awaitEvent(ctx context.Context, wanted Freshness) (*Snapshot, error) {
	deadline := time.Now().Add(wanted.Timeout)
	for s := c.Current(); s.Live(); s = c.Current() {
		if s.Revision >= wanted.Revision {
			return s, nil
		}
		c.lag.note(s, wanted.Revision)
		if !c.waitFor(ctx, s.stale, deadline) {
			break
		}
	}
	return nil, ErrLagging
}

// awaitFill returns the current snapshot. It waits only in the first moments of a fill.
func (c *Cache) awaitFill(ctx context.Context) (*Snapshot, error) {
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
