package serve

import (
	"context"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/freshet-io/freshet/internal/base/stream"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/eventlog"
	"github.com/freshet-io/freshet/internal/object"
)

const (
	bookmarkEvery = time.Minute
	// lastBookmarkLead leaves the last bookmark time to reach the client.
	lastBookmarkLead = 2 * time.Second
)

// watcher serves one watch from a subscription. It has a goroutine only while it has to wait.
//
// The cache, the bookmark timer and the end of the context each call wake. wake sends only
// what fits in the channel, and starts a goroutine for anything more.
// So no watcher can hold up the goroutine that wakes the others.
//
// Invariant: one goroutine at a time works for the watcher: the one that raised wakes from zero.
type watcher struct {
	server       *Server
	filter       eventFilter
	subscription *cache.Subscription
	// opened is the cache's revision when the watch began. Only later records are live.
	opened int64
	// from is the revision that the client has.
	from int64

	// ctx ends with the request, with Stop and with the subscription.
	ctx     context.Context
	release func()

	// wakes counts the calls of wake that have not been handled. It stays above
	// zero once the watch has ended.
	wakes       atomic.Int64
	bookmarkDue atomic.Bool

	// These belong to the goroutine that works for the watcher.
	out           *stream.Stream
	bookmarkTimer *time.Timer
	// started says that the watcher has got past its start. A later 410 then means that it was too slow.
	started bool
}

// newWatcher returns a watcher. The calling goroutine works for it, and must go on to call work or end.
func (s *Server) newWatcher(ctx context.Context, req *watchRequest, at Point) *watcher {
	w := &watcher{
		server:  s,
		filter:  eventFilter{scope: req.Range, selector: req.selector, current: s.cache.Current, objects: s.cache.Objects, plain: s.config.PlainEvents},
		opened:  s.cache.Current().Revision,
		from:    at.Revision,
		started: at.State != nil,
	}
	w.wakes.Store(1)
	w.out, ctx = stream.Open(ctx, s.running, at.Snapshot.State.MeanSize())
	ctx, cancel := context.WithCancel(ctx)
	w.ctx = ctx
	if shard := req.pred.ShardSelector; shard != nil && !shard.Empty() {
		w.filter.hidden = s.cache.Metrics.Filtered
		context.AfterFunc(ctx, s.cache.Metrics.Sharded())
	}
	w.subscription = at.Snapshot.Subscribe(at.after(), req.Range, req.selector.Terms, w.wake)
	stopFollowing := context.AfterFunc(w.subscription.Context(), cancel)
	leave := s.watchers.Add(w)
	w.release = func() {
		leave()
		stopFollowing()
		cancel()
	}
	context.AfterFunc(ctx, w.wake)
	return w
}

// wake never waits.
func (w *watcher) wake() {
	if w.wakes.Add(1) > 1 {
		return // The goroutine that already works for the watcher will handle this call.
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
	read := w.subscription.ReadAtMost(room[:0], w.out.Room())
	return !read.More, w.sendRecords(read.Records)
}

// work handles all pending wakes. It may wait for the client and for the source.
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

// step sends the next records. If the event log no longer has them, they come from the source's history.
func (w *watcher) step() (more bool, err error) {
	if err := w.ctx.Err(); err != nil {
		return false, err
	}
	var room [eventlog.BatchRecords]*eventlog.Record
	read, err := w.subscription.Next(w.ctx, room[:0])
	if err != nil {
		w.logExpiry(err)
		return false, err
	}
	w.started = true
	if err := w.sendRecords(read.Records); err != nil {
		return false, err
	}
	if w.bookmarkDue.Swap(false) {
		w.bookmarkTimer.Reset(untilBookmark(w.ctx, false))
		if read.Position >= w.from {
			return read.More, w.sendBookmark(read.Position, false)
		}
	}
	return read.More, nil
}

func (w *watcher) logExpiry(err error) {
	switch {
	case !apierrors.IsResourceExpired(err) || w.ctx.Err() != nil:
	case w.started:
		w.server.slowLog.log(w, err)
	default:
		w.server.refusedLog.log(w, err)
	}
}

func (w *watcher) sendRecords(records []*eventlog.Record) error {
	for _, record := range records {
		if err := w.sendRecord(record); err != nil {
			return err
		}
	}
	// The first record has waited longest. Timing each would cost more than sending it.
	if len(records) > 0 && records[0].Revision > w.opened && !records[0].Applied.IsZero() {
		w.server.cache.Metrics.Delivered(records[0].Received, records[0].Applied)
	}
	return nil
}

// sendRecord sends all that the watch sees of a revision, or nothing. It makes
// one event at a time, so a stalled watcher holds no copy of a large revision.
func (w *watcher) sendRecord(record *eventlog.Record) error {
	// Only a watch that starts in the middle of a revision reads that revision. Its client has the first event already.
	hasFirst := record.Revision == w.from
	switch err := w.filter.check(record); {
	case err != nil && hasFirst:
		return nil // No watch has been sent a part of this record.
	case err != nil:
		return err
	}
	origin := object.Live
	if record.Revision <= w.opened {
		origin = object.Replayed
	}
	for i := range record.Changes {
		event, err := w.filter.eventFor(&record.Changes[i], record.Revision, origin)
		if err != nil {
			return err
		}
		if event.Type == "" {
			continue
		}
		if hasFirst {
			hasFirst = false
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
	w.subscription.Close()
	w.release()
	if w.bookmarkTimer != nil {
		w.bookmarkTimer.Stop()
	}
	switch {
	case w.subscription.Context().Err() != nil:
		// The cause is only logged, because it can name an object that the watcher may not see.
		err = apierrors.NewResourceExpired("the cache had to be rebuilt; the server's log has the cause")
	case apierrors.IsResourceExpired(err):
		w.server.cache.Metrics.Terminated.Inc()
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
	event, err := stream.Bookmark(w.server.config.New(), revision, endsInitialEvents)
	if err != nil {
		return err
	}
	return w.out.Send(w.ctx, event)
}

// untilBookmark returns the time to the next bookmark, and aims one at shortly before the deadline. If it is too late
// for that, the first bookmark comes halfway to the deadline, and so not right after the initial events.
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
