package cache

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/cache/catchup"
	"github.com/freshet-io/freshet/internal/cache/eventlog"
	"github.com/freshet-io/freshet/internal/cache/replica"
	"github.com/freshet-io/freshet/storage"
)

const (
	// tick is how often each background task looks for work.
	tick = time.Second
	// taskTimeout bounds what a task does in one tick.
	taskTimeout = time.Minute
)

// retries spaces out fills, feeds and comparisons that fail quickly.
var retries = group.Backoff{First: 50 * time.Millisecond, Last: 2 * time.Second, ResetAfter: 2 * time.Second, RetryAtOnce: true}

// epoch is the time from one fill to the next.
//
// Invariant: within an epoch, the cache has missed nothing.
type epoch struct {
	number int
	ctx    context.Context
	// end stops all reads at once. Whoever finds the cache wrong calls it, and the next epoch begins.
	end context.CancelCauseFunc

	filledAt time.Time
	log      *eventlog.Log
	waker    eventlog.Waker
	catchUp  *catchup.Reader
	// oldestStart is the oldest revision that a subscription may start from. After a rebuild,
	// an older revision may belong to a history that the source no longer has.
	oldestStart int64
	// seen is the highest revision that a read of the source has given. Watches may start there, ahead of the cache.
	seen atomic.Int64
}

// run serves one epoch after another, until the cache is closed.
func (c *Cache) run(ctx context.Context) {
	epochs := 0
	retries.Repeat(ctx, func() (done bool) {
		began := time.Now()
		w, err := c.fill(ctx, epochs)
		if ctx.Err() == nil {
			c.Metrics.Filled(began, err)
		}
		if err == nil {
			c.fillErr.Store(nil)
			c.serve(w)
			epochs++
		} else if ctx.Err() == nil {
			c.fillErr.Store(&err)
			klog.ErrorS(err, "Filling the cache failed", "resource", c.Metrics.Resource)
		}
		return false
	})
}

// serve runs the writer and the background tasks until their epoch ends.
func (c *Cache) serve(w *writer) {
	var tasks sync.WaitGroup
	for _, task := range []func(context.Context){
		(&checker{writer: w}).run, (&stuckDetector{writer: w}).run, (&healer{writer: w}).run, (&indexer{writer: w}).run, w.expire,
	} {
		tasks.Go(func() {
			defer c.running.Recover()
			task(w.epoch.ctx)
		})
	}
	w.run()
	tasks.Wait()
	w.epoch.waker.Close()

	c.publish(Snapshot{cutOff: time.Now()})
	c.progress.reset()
	c.lag.reset()
	c.earlierChanges += w.replica.Changes
	w.replica.Close()

	err := context.Cause(w.epoch.ctx)
	if cause := rebuildCause(err); cause != "" {
		c.Metrics.Rebuilds.Inc(cause)
		c.lastRebuild.Store(&report.Rebuild{Time: time.Now(), Cause: cause, Detail: report.Clip(err.Error())})
		klog.ErrorS(err, "Rebuilding the cache", "resource", c.Metrics.Resource, "cause", cause)
	}
}

// untilTick aligns the tasks of all caches, so that they wake together. On an idle server, waking the process is most of their cost.
func untilTick() time.Duration { return tick - time.Duration(time.Now().UnixNano())%tick }

// everyTick calls a task until ctx ends.
func everyTick(ctx context.Context, task func(context.Context)) {
	for group.Sleep(ctx, untilTick()) {
		bounded, cancel := context.WithTimeout(ctx, taskTimeout)
		task(bounded)
		cancel()
	}
}

// expire frees old history and unused copies of objects.
func (w *writer) expire(ctx context.Context) {
	for group.Sleep(ctx, untilTick()) {
		now := time.Now()
		w.epoch.log.Trim(w.SpareRecords, func(r *eventlog.Record) bool { return now.Sub(r.Applied) > w.HistoryWindow })
		w.epoch.catchUp.Expire(now)
		w.Objects.Expire(now, w.Current().State.Values)
		w.Metrics.Holds(w.Current().Revision, w.epoch.log.Len())
	}
}

// rebuildCause returns the metric's label for an error after which the cache
// cannot go on from its revision. For any other error, it returns "".
func rebuildCause(err error) string {
	switch {
	case errors.Is(err, storage.ErrFutureRevision):
		return "restore"
	case errors.Is(err, storage.ErrCompacted):
		return "compacted"
	case errors.Is(err, replica.ErrOrder):
		return "order"
	case errors.Is(err, replica.ErrMismatch), errors.Is(err, storage.ErrWithdrawn):
		return "mismatch"
	}
	return ""
}
