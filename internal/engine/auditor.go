package engine

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/request"
)

const (
	// tick is how often each chore looks for work.
	tick = time.Second
	// choreTimeout bounds what a chore does in one tick.
	choreTimeout = time.Minute

	// auditEvery, with its jitter, is under the usual compaction interval. An
	// audit reads at the current revision, which keeps a quiet cache ahead.
	auditEvery  = 4 * time.Minute
	auditJitter = 0.2
	// firstAuditRetry doubles up to auditEvery while comparisons cannot be made.
	firstAuditRetry = 5 * time.Second
)

// everyTick calls a chore until ctx ends.
func everyTick(ctx context.Context, chore func(context.Context)) {
	for group.Sleep(ctx, tick) {
		turn, cancel := context.WithTimeout(ctx, choreTimeout)
		chore(turn)
		cancel()
	}
}

// auditor compares the cache's keys and revisions with the source's, and ends
// the era if they differ. It does so now and then, and after each compaction,
// because some sources can lose a deletion to one. It has one goroutine.
type auditor struct {
	resource *resource
	era      *era
	shelf    *shelf
	fresh    *freshness
	periodic bool

	// due is the time of the next periodic audit.
	due time.Time
	// audited is the last compaction that has been followed by an audit.
	audited int64
	// After an audit that could not be made, the next waits for a pause, until retryAt.
	pause   time.Duration
	retryAt time.Time
	// previous is the stale channel of the edition that the last tick saw.
	previous <-chan struct{}
}

func (a *auditor) run(ctx context.Context) {
	a.schedule()
	a.audited = a.resource.source.CompactRevision()
	everyTick(ctx, func(ctx context.Context) {
		a.auditIfDue(ctx)
		a.listen(ctx)
	})
}

func (a *auditor) schedule() { a.due = time.Now().Add(wait.Jitter(auditEvery, auditJitter)) }

// listen finds out whether a silent source is back, so that the lag ends with its cause.
func (a *auditor) listen(ctx context.Context) {
	if a.fresh.lag.silent() {
		_, _ = a.fresh.head.current(ctx, time.Now().Add(headTimeout)) // An answer is all that counts.
	}
}

func (a *auditor) auditIfDue(ctx context.Context) {
	ed := a.shelf.load()
	quiet := ed.stale == a.previous
	a.previous = ed.stale
	now, compacted := time.Now(), a.resource.source.CompactRevision()
	due := compacted != a.audited || a.periodic && !now.Before(a.due)
	if !due || !ed.live() || now.Before(a.retryAt) {
		return
	}

	// This also takes a quiet cache past the next compaction, so that its feed can be reopened.
	fresher, err := a.fresh.await(ctx, request.Age{Latest: true})
	if err == nil {
		ed = fresher
	}
	// A quiet cache may never reach the compaction. Where progress cannot tell
	// that from a lost deletion, its content must be what the source had then.
	behind := ed.revision < compacted
	if behind && (!quiet || a.fresh.status().State != feature.Unsupported) {
		return
	}
	err = a.resource.compare(ctx, ed.state, max(ed.revision, compacted), keysOnly)
	if behind && a.shelf.load() != ed {
		return // It was only late.
	}
	a.conclude(err, compacted)
}

func (a *auditor) conclude(err error, compacted int64) {
	if d := disproof(err); d != nil {
		a.era.end(d)
		return
	}
	if err != nil {
		klog.ErrorS(err, "Comparing the cache with its source failed", "resource", a.resource.name)
		a.pause = min(max(2*a.pause, firstAuditRetry), auditEvery)
		a.retryAt = time.Now().Add(a.pause)
		return
	}
	a.pause = 0
	a.audited = compacted
	a.schedule()
}
