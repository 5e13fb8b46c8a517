package cache

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"
)

// A feed is reopened when it has delivered nothing for stuckAfter, although its source has more.
// The feed may only be slow, and reopening loses its work. So the timeout doubles,
// up to maxStuckAfter, until a feed delivers.
const (
	stuckAfter    = 10 * time.Second
	maxStuckAfter = 5 * time.Minute
)

// stuckDetector reopens a stuck feed, and keeps asking a silent source. It acts only after a reader has had to wait. It has one goroutine.
type stuckDetector struct {
	*writer
	// The cache has been behind its source, and at this revision, since behindSince.
	revision    int64
	behindSince time.Time
	timeout     time.Duration
}

func (d *stuckDetector) run(ctx context.Context) {
	d.timeout = stuckAfter
	everyTick(ctx, func(ctx context.Context) {
		// Asking again lets the lag end as soon as the source answers.
		if d.lag.silent() {
			_, _ = d.Origin.revisionWithin(ctx, revisionTimeout)
		}
		d.reopenIfStuck(ctx)
	})
}

func (d *stuckDetector) reopenIfStuck(ctx context.Context) {
	s := d.Current()
	moved := s.Revision != d.revision
	if moved {
		d.revision, d.timeout = s.Revision, stuckAfter
	}
	if moved || !s.Live() || !d.lag.behind(s) {
		d.behindSince = time.Now()
	}
	if time.Since(d.behindSince) < d.timeout {
		return
	}

	// The last reader's progress request may merely have been dropped.
	verified := s.furthest().Revision
	fresher, err := d.Snapshot(ctx, Freshness{Latest: true})
	d.behindSince = time.Now()
	// A silent feed is not stuck if the source is still at a revision that has been verified.
	sourceHasMore := errors.Is(err, ErrLagging) || err == nil && fresher.Revision > verified
	if !sourceHasMore || d.Current().Revision != s.Revision {
		return
	}
	klog.InfoS("The cache's feed is stuck, so it is reopened", "resource", d.Metrics.Resource, "revision", s.Revision)
	d.timeout = min(2*d.timeout, maxStuckAfter)
	select {
	case d.stuck <- s.feed:
	case <-ctx.Done():
	}
}
