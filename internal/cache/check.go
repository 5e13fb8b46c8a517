package cache

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/cache/replica"
	"github.com/freshet-io/freshet/storage"
)

const (
	// checkEvery, with its jitter, is under the usual compaction interval. A check
	// reads at the current revision, which keeps a quiet cache ahead of compaction.
	checkEvery  = 4 * time.Minute
	checkJitter = 0.2
	// checkAfterFill is jittered to up to twice its length, so that the caches do not all check at once.
	checkAfterFill = 5 * time.Second
)

// checkRetries spaces out the retries of a comparison that could not be made.
var checkRetries = wait.Backoff{Duration: 5 * time.Second, Factor: 2, Cap: checkEvery, Steps: math.MaxInt}

// checker compares the cache's keys and revisions with the source's, and ends the epoch if they differ.
// It checks soon after the fill, periodically, and after each compaction, because a compaction can make some
// sources lose a deletion. All but the first check wait for the source's budget. It has one goroutine.
type checker struct {
	*writer
	// due is the time of the next periodic check.
	due time.Time
	// fillDue is the time of the check after the fill. It is zero once that check has run.
	fillDue time.Time
	// checked is the source's compaction revision at the last check.
	checked int64
	// postponed says that a check was due, and over the budget.
	postponed bool
	pauses    wait.Backoff
	retryAt   time.Time
	// previous is the stale channel of the snapshot that the last tick saw.
	previous <-chan struct{}
}

func (c *checker) run(ctx context.Context) {
	c.schedule(c.Source.CompactRevision())
	if c.Gates.PeriodicCheck {
		c.fillDue = time.Now().Add(wait.Jitter(checkAfterFill, 1))
	}
	everyTick(ctx, func(ctx context.Context) {
		c.checkFill(ctx)
		c.checkIfDue(ctx)
	})
}

// schedule records that a compaction has been dealt with, and plans the next periodic check.
func (c *checker) schedule(compacted int64) {
	c.checked, c.pauses, c.postponed = compacted, checkRetries, false
	c.due = time.Now().Add(wait.Jitter(checkEvery, checkJitter))
}

// checkFill finds a write that the fill has missed. That can happen on kine: in
// SQL, a lower revision may become visible after a higher one.
func (c *checker) checkFill(ctx context.Context) {
	s := c.Current()
	if c.fillDue.IsZero() || time.Now().Before(c.fillDue) || !s.Live() {
		return
	}
	c.fillDue = time.Time{}
	// A comparison that cannot be made is not retried. The periodic check comes next.
	if err := c.compare(ctx, s.State, s.Revision, keysOnly); provesWrong(err) {
		c.epoch.end(err)
	}
}

func (c *checker) checkIfDue(ctx context.Context) {
	s := c.Current()
	quiet := s.stale == c.previous
	c.previous = s.stale
	now, compacted := time.Now(), c.Source.CompactRevision()
	due := compacted != c.checked || c.Gates.PeriodicCheck && !now.Before(c.due) || c.postponed && c.mayCompare()
	if !due || !s.Live() || now.Before(c.retryAt) {
		return
	}

	// This also takes a quiet cache past the next compaction, so that its feed can be reopened.
	if fresher, err := c.Snapshot(ctx, Freshness{Latest: true}); err == nil {
		s = fresher
	}
	if !c.mayCompare() {
		c.schedule(compacted)
		c.postponed = true
		return
	}
	// Without progress reports, a quiet cache never reaches the compaction's revision.
	// Unless it has lost a deletion, its content is what the source had at that revision.
	behind := s.Revision < compacted
	if behind && (!quiet || c.Capability().State != feature.Unsupported) {
		return
	}
	switch err := c.compare(ctx, s.State, max(s.Revision, compacted), keysOnly); {
	case behind && c.Current() != s: // The cache was only late.
	case provesWrong(err):
		c.epoch.end(err)
	case err != nil:
		klog.ErrorS(err, "Comparing the cache with its source failed", "resource", c.Metrics.Resource)
		c.retryAt = time.Now().Add(c.pauses.Step())
	default:
		c.schedule(compacted)
	}
}

// mayCompare reports whether the source can afford a comparison that is not urgent.
func (c *Cache) mayCompare() bool {
	budgeted, ok := c.Source.(storage.BudgetedSource)
	return !ok || budgeted.MayCompare()
}

// provesWrong reports whether a comparison's error shows the cache to be wrong. A compaction only prevents the comparison.
func provesWrong(err error) bool {
	return rebuildCause(err) != "" && !errors.Is(err, storage.ErrCompacted)
}

// depth says how much a comparison looks at.
type depth bool

const (
	keysOnly depth = false
	// withValues costs a transfer of the values. It is for where a restore is possible.
	withValues depth = true
)

// compare checks a state against what the source held at a revision.
func (c *Cache) compare(ctx context.Context, state *index.State, revision int64, d depth) error {
	err := c.findDifference(ctx, state, revision, d)
	// The source's reads may only trail its feed for a moment.
	if errors.Is(err, storage.ErrFutureRevision) && group.Sleep(ctx, confirmTime) {
		err = c.findDifference(ctx, state, revision, d)
	}
	switch {
	case err == nil:
		c.Metrics.Compared("success")
	case provesWrong(err):
		c.Metrics.Compared("failure")
	default:
		c.Metrics.Compared("error")
	}
	return err
}

func (c *Cache) findDifference(ctx context.Context, state *index.State, revision int64, d depth) error {
	c.comparing.Add(1)
	defer c.comparing.Add(-1)
	count := 0
	opts := storage.StampOptions{Revision: revision, Checksums: d == withValues, MeanSize: state.MeanSize()}
	err := c.Source.Stamps(ctx, c.Root, opts, func(theirs storage.Stamp) error {
		ours := state.Get(theirs.Key)
		if ours == nil && theirs.Optional {
			return nil
		}
		count++
		sameVersion := ours != nil && ours.Revision == theirs.Revision
		if !sameVersion || d == withValues && ours.Checksum != theirs.Checksum {
			return fmt.Errorf("%w at %s", replica.ErrMismatch, theirs.Key)
		}
		return nil
	})
	if err == nil && count != state.Len() {
		return fmt.Errorf("%w: the cache holds %d objects that its source does not", replica.ErrMismatch, state.Len()-count)
	}
	return err
}
