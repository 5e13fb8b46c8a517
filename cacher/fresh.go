package cacher

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/request"
)

const (
	// startPatience is how long a request waits for the capability and for the
	// fill. It is short because a waiting request holds its seats.
	startPatience = time.Second
	// readPatience is how long a read waits for the cache to reach a revision.
	readPatience = 3 * time.Second

	// etcd drops a progress request while the watch is catching up, so it is
	// repeated, at pauses that double.
	firstProgressRetry = time.Millisecond
	lastProgressRetry  = 100 * time.Millisecond
)

// Why the cache cannot answer a read.
var (
	errFilling    = errors.New("is being filled")
	errLagging    = errors.New("is behind etcd")
	errNoProgress = errors.New("cannot ask etcd for progress")
)

// tooManyRequests asks the client to try again in a second.
func (c *Cacher) tooManyRequests(why error) error {
	return apierrors.NewTooManyRequests(fmt.Sprintf("the cache of %s %v", c.config.GroupResource, why), 1)
}

// capability returns the backend's, waiting until a deadline for it to be known.
func (c *Cacher) capability(ctx context.Context, deadline time.Time) feature.Status {
	for {
		status, changed := c.config.Features.RequestWatchProgress()
		if status.State != feature.Unknown || !c.waitFor(ctx, changed, deadline) {
			return status
		}
	}
}

// supported reports whether the backend can be asked for progress right now.
func (c *Cacher) supported() bool {
	status, _ := c.config.Features.RequestWatchProgress()
	return status.State == feature.Supported
}

// filled returns the current view, waiting until a deadline for there to be one.
func (c *Cacher) filled(ctx context.Context, deadline time.Time) (*view, error) {
	for {
		v := c.view.Load()
		if v.filled() {
			return v, nil
		}
		if !c.waitFor(ctx, v.stale, deadline) {
			return nil, errFilling
		}
	}
}

// waitFor reports whether the event came before the deadline.
func (c *Cacher) waitFor(ctx context.Context, event <-chan struct{}, deadline time.Time) bool {
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case <-event:
		return true
	case <-timer.C:
	case <-ctx.Done():
	case <-c.running.Context().Done():
	}
	return false
}

// currentRevision reads the backend's revision, and so notices a restore.
func (c *Cacher) currentRevision(ctx context.Context) (int64, error) {
	// Sampled first: afterwards, the feed may rightly have passed the result.
	before := c.view.Load()
	current, err := c.backend.GetCurrentResourceVersion(ctx)
	if err == nil && before.era != nil && int64(current) < before.revision {
		before.era.end(&divergence{causeRestore, fmt.Sprintf("the backend went back to revision %d", current)})
	}
	return int64(current), err
}

// await returns a view that is no older than age allows. Its errors are the
// three above, "too large resource version", and the backend's.
func (c *Cacher) await(ctx context.Context, age request.Age) (*view, error) {
	return c.awaitSince(ctx, time.Now(), age, readPatience)
}

func (c *Cacher) awaitSince(ctx context.Context, began time.Time, age request.Age, patience time.Duration) (*view, error) {
	if v := c.view.Load(); v.filled() && !age.Latest && v.revision >= age.Revision {
		return v, nil
	}
	start := began.Add(startPatience)
	if (age.Latest || age.Revision > 0) && c.capability(ctx, start).State != feature.Supported {
		return nil, errNoProgress
	}
	v, err := c.filled(ctx, start)
	if err != nil {
		return nil, err
	}
	target := age.Revision
	if age.Latest {
		if v.live() && c.progress.anticipate(v, time.Now()) {
			v.feed.RequestProgress()
		}
		if target, err = c.currentRevision(ctx); err != nil {
			return nil, err
		}
		c.progress.behind.Store(v.revision < target)
	}
	defer c.metrics.Waited(began)
	v, err = c.reach(ctx, target, age.Latest, began.Add(readPatience))
	if !errors.Is(err, errLagging) {
		return v, err
	}
	if !age.Latest {
		// Is the cache late, or the revision not yet written?
		if current, err := c.currentRevision(ctx); err != nil {
			return nil, err
		} else if current < target {
			return nil, request.TooLarge(target, current)
		}
	}
	return c.reach(ctx, target, age.Latest, began.Add(patience))
}

// reach waits for a view at or past target. Readers on their way here are the
// only cause of progress requests.
func (c *Cacher) reach(ctx context.Context, target int64, live bool, deadline time.Time) (*view, error) {
	for pause := firstProgressRetry; ; {
		v, now := c.view.Load(), time.Now()
		if v.filled() && v.revision >= target && (!live || v.live()) {
			return v, nil
		}
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case !c.supported():
			return nil, errNoProgress
		case !now.Before(deadline) || c.running.Context().Err() != nil:
			return nil, errLagging
		}
		if v.live() && c.progress.due(v, target, live, now, pause) {
			v.feed.RequestProgress()
		}
		if !c.waitFor(ctx, v.stale, now.Add(pause)) {
			pause = min(2*pause, lastProgressRetry)
		}
	}
}
