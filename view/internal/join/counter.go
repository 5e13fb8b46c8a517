package join

// This file finds out whether the sources share one counter, and gets proofs from the quiet sources.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/view/internal/metadata"
	"github.com/freshet-io/freshet/view/internal/source"
)

const (
	// stallTime is how long the frontier may stand still before the counters are compared again.
	stallTime = 3 * time.Second
	// storePause is the least time between two progress requests to a store. An API is asked every apiPause, and limits
	// its own calls.
	storePause, apiPause = 10 * time.Millisecond, 50 * time.Millisecond
)

var (
	errNoOrder = errors.New("the view has revisions of its own, which hold for one replica")
	errGap     = errors.New("the history of a source has a gap")
)

var beginnings = group.Backoff{First: 100 * time.Millisecond, Last: stallTime, ResetAfter: 2 * stallTime, RetryAtOnce: true}

// mayShareCounter reports whether it is worth comparing the counters.
func (e *Engine) mayShareCounter() bool {
	differs := func(in *input) bool {
		return in.Counter == source.Counter{} || in.Counter != e.first.Counter && !e.HostRevisions
	}
	nothingToOrder := e.AccessChanges && len(e.inputs) == 1
	return e.first != nil && !e.OwnRevisions && !nothingToOrder && !slices.ContainsFunc(e.inputs, differs)
}

// supervise applies steps in the counter's order for as long as the sources allow, and then falls back to byArrival.
func (e *Engine) supervise(ctx context.Context) {
	beginnings.Repeat(ctx, func() (done bool) {
		err := e.keepOrder(ctx)
		if !errors.Is(err, errNoOrder) {
			return false
		}
		_ = e.Served.Report(ctx, err)
		e.update(func() {
			if e.order == onHost {
				e.published.Store(nil)
			}
			e.order, e.hasGap = byArrival, false
			e.firstWaits.Store(false)
		})
		return true
	})
}

// keepOrder starts the counter's order. It returns after a gap, or with errNoOrder if the order must be given up.
func (e *Engine) keepOrder(ctx context.Context) error {
	allLive := func() bool { return !slices.ContainsFunc(e.inputs, func(in *input) bool { return !in.isLive() }) }
	if !e.waitFor(ctx, time.Minute, allLive) {
		return errGap
	}
	if err := e.checkCounter(ctx); err != nil {
		return err
	}
	if e.AccessChanges {
		e.update(func() { e.order = byRevision })
	} else if err := e.begin(ctx); err != nil {
		return err
	}
	if err := e.superviseUntil(ctx, func() bool { return e.hasGap }); err != nil {
		return err
	}
	return errGap
}

// superviseUntil waits for a condition. It compares the counters whenever a reader doubts them, or the frontier stalls.
func (e *Engine) superviseUntil(ctx context.Context, holds func() bool) error {
	var stalledAt int64
	for ctx.Err() == nil {
		var done, suspect bool
		e.waitFor(ctx, stallTime, func() bool {
			done = holds()
			return done || e.doubted
		})
		if done {
			return nil
		}
		e.mu.Lock()
		waiting := slices.ContainsFunc(e.inputs, func(in *input) bool { return e.lacking(in) > 0 })
		suspect, e.doubted = e.doubted || waiting && e.complete() == stalledAt, false
		stalledAt = e.complete()
		e.mu.Unlock()
		if !suspect {
			continue
		}
		if err := e.checkCounter(ctx); errors.Is(err, errNoOrder) {
			return err
		}
		group.Sleep(ctx, time.Second)
	}
	return ctx.Err()
}

// checkCounter fails with errNoOrder if the sources have different counters, or one cannot prove that it is complete.
func (e *Engine) checkCounter(ctx context.Context) error {
	err := e.readInTurn(ctx)
	if errors.Is(err, errNoOrder) {
		err = e.readInTurn(ctx) // A restore may have come in between.
	}
	if err != nil {
		return err
	}
	for _, in := range e.inputs {
		in.cache().Origin.AwaitCapability(ctx)
		if !in.ReportsProgress() {
			return fmt.Errorf("%s does not report its progress, so %w", in.source.Name, errNoOrder)
		}
	}
	return nil
}

// readInTurn reads the revisions of A, B and A again. On one counter, none is lower than the one before.
// Each read also has the source's cache notice a restore.
func (e *Engine) readInTurn(ctx context.Context) error {
	last, lastRevision := e.first, int64(0)
	for _, in := range append(slices.Clone(e.inputs), e.first) {
		revision, err := in.cache().Origin.Revision(ctx)
		if err != nil {
			return err
		}
		if revision < lastRevision {
			return fmt.Errorf("%s is at revision %d and %s at %d, so %w", last.source.Name, lastRevision, in.source.Name, revision, errNoOrder)
		}
		last, lastRevision = in, revision
	}
	if earlier := e.agreedAt.Swap(lastRevision); earlier != 0 && earlier != lastRevision {
		e.movedTogether.Store(true)
	}
	return nil
}

// lacking returns the revision for which an input needs a proof, or zero. The caller has the lock.
func (e *Engine) lacking(in *input) int64 {
	wanted := in.wanted
	for _, other := range e.inputs {
		if other.applied != other.head && !e.hasGap {
			wanted = max(wanted, other.head.revision)
		}
	}
	if wanted <= in.through() || e.order == undecided || e.order == byArrival {
		return 0
	}
	return wanted
}

// prove asks a source for proofs, but only while a step or a request waits for one.
func (e *Engine) prove(ctx context.Context, in *input) {
	var compared time.Time
	for ctx.Err() == nil {
		var revision int64
		lacks := e.waitFor(ctx, time.Hour, func() bool {
			revision = e.lacking(in)
			return revision > 0
		})
		switch {
		case !lacks:
		case in.Metadata != nil:
			in.cache().Origin.RequestProgress()
			if in.SilentAt() >= revision && time.Since(compared) > stallTime {
				compared = time.Now()
				e.compare(ctx, in, in.SilentAt())
			}
			group.Sleep(ctx, apiPause)
		default:
			next := time.Now().Add(storePause)
			reached, err := in.cache().Snapshot(ctx, cache.Freshness{Revision: revision})
			if err == nil && reached.Revision > in.cache().Current().Revision {
				e.update(func() { e.noteVerified(in, reached) })
			}
			group.Sleep(ctx, time.Until(next))
		}
	}
}

// compare is the proof for an API that sends no bookmark. The input is complete up to a revision if the API's stamps
// at that revision match the steps that have arrived.
func (e *Engine) compare(ctx context.Context, in *input, revision int64) {
	listed, err := in.Metadata.Read(ctx, metadata.Query{Range: in.root()}, false)
	if err != nil || listed.Revision != revision {
		return
	}
	e.update(func() {
		if e.pull(in); in.isLive() && in.scope(types.NamespacedName{}).matches(in.head, in.through(), listed.Items) {
			in.verified = revision
		}
	})
}

// noteVerified accepts as a proof a snapshot that the source's cache has compared with its store.
func (e *Engine) noteVerified(in *input, s *cache.Snapshot) {
	if e.pull(in); in.isLive() && s.Epoch() == in.epoch && len(in.differences(s.State)) == 0 {
		in.verified = s.Revision
	}
}
