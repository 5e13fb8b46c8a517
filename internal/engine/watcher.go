package engine

import (
	"context"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/base/stream"
	"github.com/freshet-io/freshet/internal/engine/eventlog"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/internal/engine/metrics"
)

const (
	bookmarkEvery = time.Minute
	// lastBookmarkLead leaves the last bookmark time to reach the client.
	lastBookmarkLead = 2 * time.Second
)

// watcher serves one watch from the log. It has a goroutine only while it has to wait.
//
// The log's rounds, the bookmark timer and the end of its context each call wake.
// That sends only what fits in the channel, and leaves all else to a goroutine of
// the watcher's own. So no watcher can hold up a round.
//
// Invariant: one goroutine at a time is at work, the one that raised wakes from zero.
type watcher struct {
	lens    lens
	era     *era
	cursor  *eventlog.Cursor
	blank   func() runtime.Object
	metrics *metrics.Cache
	notices *notices
	// opened tells live records from replayed ones, which say nothing of latency.
	opened time.Time

	// ctx ends with the request, with Stop and with the era.
	ctx     context.Context
	release func()

	// wakes counts the calls of wake that have not been answered. It stays above
	// zero once the watch has ended.
	wakes       atomic.Int64
	bookmarkDue atomic.Bool

	// These belong to whoever is at work.
	out           *stream.Stream
	bookmarkTimer *time.Timer
	// caughtUp is the end of the history that the source has read for this watcher.
	caughtUp int64
	// served says that it has got past its start, so that a later gap is its own doing.
	served bool
}

// newWatcher returns a watcher for which the caller is at work.
func (e *Engine) newWatcher(ctx context.Context, req request.Watch, pred apistorage.SelectionPredicate, at start) *watcher {
	w := &watcher{
		lens:    lens{scope: req.Range, selector: index.NewSelector(pred), shelf: e.shelf, pool: e.resource.pool, private: e.privacy.on.Load()},
		era:     at.era,
		blank:   e.config.New,
		metrics: e.metrics,
		notices: &e.notices,
		opened:  time.Now(),
	}
	w.wakes.Store(1)
	w.out, ctx = stream.OpenFor(ctx, e.running, e.shelf.load().meanSize())
	ctx, cancel := context.WithCancel(ctx)
	w.ctx = ctx
	if pred.ShardSelector != nil && !pred.ShardSelector.Empty() {
		w.lens.filtered = e.metrics.Filtered
		context.AfterFunc(ctx, e.metrics.Sharded())
	}
	w.cursor = at.era.log.Open(at.revision, req.Range, w.lens.selector.Terms, w.wake)
	w.served = at.state != nil
	forgetEra := context.AfterFunc(at.era.ctx, cancel)
	leave := e.watchers.Add(w)
	w.release = func() {
		leave()
		forgetEra()
		cancel()
	}
	context.AfterFunc(ctx, w.wake)
	return w
}

// wake never waits.
func (w *watcher) wake() {
	if w.wakes.Add(1) > 1 {
		return // Whoever is at work will answer it.
	}
	done, err := w.sendWhatFits()
	if err != nil {
		go w.end(err)
		return
	}
	if done && w.wakes.Add(-1) == 0 {
		return
	}
	go w.work()
}

// sendWhatFits reads no more changes than the channel has room for, so none of
// its sends can wait. It reports whether that was all there is to do.
func (w *watcher) sendWhatFits() (done bool, err error) {
	if err := w.ctx.Err(); err != nil {
		return false, err
	}
	if w.bookmarkDue.Load() {
		return false, nil
	}
	var room [eventlog.BatchRecords]*eventlog.Record
	read := w.cursor.ReadAtMost(room[:0], w.out.Room())
	return !read.More, w.sendRecords(read.Records)
}

// work answers every wake. It waits for the client and the source as it must.
func (w *watcher) work() {
	for {
		wakes := w.wakes.Load()
		more, err := w.step()
		if err != nil {
			w.end(err)
			return
		}
		if !more && w.wakes.Add(-wakes) == 0 {
			return
		}
	}
}

// step sends the next records, from the source's history if the log's does not reach.
func (w *watcher) step() (more bool, err error) {
	if err := w.ctx.Err(); err != nil {
		return false, err
	}
	var room [eventlog.BatchRecords]*eventlog.Record
	read := w.cursor.Read(room[:0])
	if read.Gone {
		read, err = w.era.catchUp.read(w.ctx, room[:0], read.Position, &w.caughtUp)
		if err != nil {
			w.logExpiry(err)
			return false, err
		}
		w.cursor.Skip(read.Position)
	}
	w.served = true
	if err := w.sendRecords(read.Records); err != nil {
		return false, err
	}
	if w.bookmarkDue.Swap(false) {
		w.bookmarkTimer.Reset(untilBookmark(w.ctx, false))
		return read.More, w.sendBookmark(read.Position, false)
	}
	return read.More, nil
}

func (w *watcher) logExpiry(err error) {
	switch {
	case !apierrors.IsResourceExpired(err) || w.ctx.Err() != nil:
	case w.served:
		w.notices.slow.log(w, err)
	default:
		w.notices.refused.log(w, err)
	}
}

func (w *watcher) sendRecords(records []*eventlog.Record) error {
	for _, record := range records {
		if err := w.sendRecord(record); err != nil {
			return err
		}
	}
	// The first record has waited longest. Timing each would cost more than sending it.
	if len(records) > 0 && records[0].Applied.After(w.opened) {
		w.metrics.Delivered(records[0].Received, records[0].Applied)
	}
	return nil
}

// sendRecord sends all that the watch sees of a revision, or nothing. It makes
// one event at a time, so a stalled watcher holds no copy of a large revision.
func (w *watcher) sendRecord(record *eventlog.Record) error {
	if err := w.lens.check(record); err != nil {
		return err
	}
	for i := range record.Changes {
		event, err := w.lens.see(&record.Changes[i], record.Revision)
		if err != nil {
			return err
		}
		if event.Type == "" {
			continue
		}
		if err := w.out.Send(w.ctx, event); err != nil {
			return err
		}
		w.out.Partial = true
	}
	w.out.Partial = false
	return nil
}

func (w *watcher) end(err error) {
	w.cursor.Close()
	w.release()
	if w.bookmarkTimer != nil {
		w.bookmarkTimer.Stop()
	}
	switch {
	case w.era.ctx.Err() != nil:
		// The cause is only logged, because it can name an object that the watcher may not see.
		err = apierrors.NewResourceExpired("the cache had to be rebuilt; the server's log has the cause")
	case apierrors.IsResourceExpired(err):
		w.metrics.Terminated.Inc()
	}
	w.out.End(err)
}

func (w *watcher) startBookmarks() {
	w.bookmarkTimer = time.AfterFunc(untilBookmark(w.ctx, true), func() {
		w.bookmarkDue.Store(true)
		w.wake()
	})
}

func (w *watcher) sendBookmark(revision int64, endsInitialEvents bool) error {
	event, err := stream.Bookmark(w.blank(), revision, endsInitialEvents)
	if err != nil {
		return err
	}
	return w.out.Send(w.ctx, event)
}

// untilBookmark aims one bookmark at shortly before the deadline. Where that is
// past, a first one comes halfway, so that it does not follow hard on the initial events.
func untilBookmark(ctx context.Context, first bool) time.Duration {
	deadline, hasDeadline := ctx.Deadline()
	untilLast := time.Until(deadline) - lastBookmarkLead
	switch {
	case hasDeadline && untilLast > 0:
		return min(untilLast, bookmarkEvery)
	case hasDeadline && first:
		return time.Until(deadline) / 2
	}
	return bookmarkEvery
}
