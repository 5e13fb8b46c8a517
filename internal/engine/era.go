package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/engine/eventlog"
)

// era is the time from one fill to the next.
//
// Invariant: within it, the cache has missed nothing.
type era struct {
	// ctx ends with the era.
	ctx context.Context
	// end stops all reads at once. Anyone who finds the cache wrong calls it, and
	// the next era then begins.
	end context.CancelCauseFunc

	log *eventlog.Log
	// barrier is the oldest revision that a watch may start from. Older ones may
	// come from a history that the source no longer has.
	barrier   int64
	catchUp   *catchUp
	remaining remaining
}

// run serves one era after another, until the engine is closed.
func (e *Engine) run(ctx context.Context) {
	var retry backoff
	rebuilding := false
	for {
		began := time.Now()
		w, err := e.fill(ctx, rebuilding)
		if ctx.Err() == nil {
			e.metrics.Filled(began, err)
		}
		if err == nil {
			err = e.serve(w)
			rebuilding = true
		}
		if ctx.Err() != nil {
			return
		}
		e.reportEnd(err)
		retry.wait(ctx, began)
	}
}

// serve runs the writer and the chores until their era ends, and returns why it did.
func (e *Engine) serve(w *writer) error {
	era := w.era
	chores := []func(context.Context){
		(&auditor{resource: e.resource, era: era, shelf: e.shelf, fresh: e.fresh, periodic: e.gates.PeriodicCheck}).run,
		(&healer{resource: e.resource, era: era, shelf: e.shelf, editor: w.editor}).run,
		(&indexer{shelf: e.shelf, editor: w.editor, wishes: e.wishes, declared: e.declared}).run,
		(&janitor{era: era, shelf: e.shelf, pool: e.resource.pool, window: e.config.HistoryWindow, metrics: e.metrics}).run,
	}
	var running sync.WaitGroup
	for _, chore := range chores {
		running.Go(func() { chore(era.ctx) })
	}
	w.run()
	running.Wait()

	e.shelf.clear()
	e.fresh.reset()
	w.core.close()
	return context.Cause(era.ctx)
}

func (e *Engine) reportEnd(err error) {
	d, diverged := errors.AsType[*divergence](err)
	if !diverged {
		klog.ErrorS(err, "Filling the cache failed", "resource", e.resource.name)
		return
	}
	e.metrics.Rebuilt(d.cause)
	e.lastRebuild.Store(&report.Rebuild{Time: time.Now(), Cause: d.cause, Detail: report.Clip(d.detail)})
	klog.ErrorS(err, "Rebuilding the cache", "resource", e.resource.name, "cause", d.cause)
}
