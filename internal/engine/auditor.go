package engine

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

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
// the era if they differ. It has one goroutine.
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
	// previous is the edition that the last tick saw.
	previous *edition
}

func (a *auditor) run(ctx context.Context) {
	a.schedule()
	a.audited = a.resource.source.CompactRevision()
	everyTick(ctx, func(ctx context.Context) {
		a.auditIfDue(ctx)
		a.auditIfCompacted(ctx)
	})
}

func (a *auditor) schedule() { a.due = time.Now().Add(wait.Jitter(auditEvery, auditJitter)) }

func (a *auditor) auditIfDue(ctx context.Context) {
	if !a.periodic || !a.shelf.load().live() || time.Now().Before(a.due) {
		return
	}
	a.schedule()
	ed, err := a.fresh.await(ctx, request.Age{Latest: true})
	if err != nil {
		ed = a.shelf.load()
	}
	a.conclude(a.resource.compare(ctx, ed.state, ed.revision, keysOnly))
}

// auditIfCompacted is for sources that can lose a deletion to a compaction. It
// asks for no progress, so it leaves the cache where it is.
func (a *auditor) auditIfCompacted(ctx context.Context) {
	ed := a.shelf.load()
	quiet := ed == a.previous
	a.previous = ed
	compacted := a.resource.source.CompactRevision()
	if compacted == a.audited || !ed.live() {
		return
	}
	// A quiet cache may never reach the compaction. Where progress cannot tell
	// that from a lost deletion, its content must be what the source had then.
	behind := ed.revision < compacted
	if behind && (!quiet || a.fresh.status().State != feature.Unsupported) {
		return
	}
	err := a.resource.compare(ctx, ed.state, max(ed.revision, compacted), keysOnly)
	if behind && a.shelf.load() != ed {
		return // It was only late.
	}
	a.audited = compacted
	a.conclude(err)
}

func (a *auditor) conclude(err error) {
	if d := disproof(err); d != nil {
		a.era.end(d)
	}
}
