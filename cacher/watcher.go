package cacher

import (
	"context"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"
	utilflowcontrol "k8s.io/apiserver/pkg/util/flowcontrol"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/base/stream"
	"github.com/freshet-io/freshet/internal/engine/eventlog"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/storage"
)

const (
	bookmarkEvery = time.Minute
	// lastBookmarkLead leaves the last bookmark time to reach the client.
	lastBookmarkLead = 2 * time.Second
)

// watcher serves one watch: the initial events, and then the log.
//
// It has a goroutine only while it has work. The log, the bookmark timer and the
// end of its context each call wake, and whoever finds it asleep does the work.
type watcher struct {
	cache    *Cacher
	scope    storage.Range
	selector index.Selector
	opened   time.Time // older records are a replay, and say nothing of latency
	sharded  bool

	ctx     context.Context // ends with the request, with Stop and with the era
	release func()
	cursor  *eventlog.Cursor

	wakes       atomic.Int64 // not yet answered; it stays above zero once the watch has ended
	bookmarkDue atomic.Bool

	// These belong to whoever is at work.
	start    start
	out      *stream.Stream
	round    *eventlog.Round // to leave before any wait
	bookmark *time.Timer
}

func (c *Cacher) startWatcher(ctx context.Context, req request.Watch, pred apistorage.SelectionPredicate, at start) watch.Interface {
	w := &watcher{
		cache: c, start: at, opened: time.Now(), scope: req.Range, selector: index.NewSelector(pred),
		sharded: pred.ShardSelector != nil && !pred.ShardSelector.Empty(),
	}
	w.wakes.Store(1) // the goroutine below is at work
	w.out, ctx = stream.Open(ctx, c.running)
	ctx, cancel := context.WithCancel(ctx)
	w.ctx, w.cursor = ctx, at.era.log.Open(at.revision, req.Range, w.selector.Terms, w.wake)
	context.AfterFunc(ctx, func() { w.wake(nil) })
	forget := context.AfterFunc(at.era.ctx, cancel)
	w.release = func() {
		forget()
		cancel()
	}
	if w.sharded {
		context.AfterFunc(ctx, c.metrics.Sharded())
	}
	if bookmarks := pred.AllowWatchBookmarks; req.Recursive {
		go func() { w.begin(w.sendInitial(req.List), bookmarks) }()
	} else {
		go w.begin(w.sendInitial(req.List), bookmarks) // one key's events fit in the channel, so they go at once
	}
	return w.out
}

// begin goes on from the initial events, which have ended with err.
func (w *watcher) begin(err error, bookmarks bool) {
	utilflowcontrol.WatchInitialized(w.ctx)
	if err == nil && w.start.unproven {
		err = w.cache.proveRevision(w.ctx, w.start.revision)
	}
	if err != nil {
		w.end(err)
		return
	}
	if bookmarks {
		w.bookmark = time.AfterFunc(untilBookmark(w.ctx, true), func() {
			w.bookmarkDue.Store(true)
			w.wake(nil)
		})
	}
	w.work(nil)
}

func (w *watcher) wake(round *eventlog.Round) {
	if w.wakes.Add(1) == 1 {
		w.work(round)
	}
}

// work goes on until every wake has been answered.
func (w *watcher) work(round *eventlog.Round) {
	for {
		w.round = round
		wakes := w.wakes.Load()
		more, err := w.step()
		if w.round = nil; err != nil {
			round.Leave()
			w.end(err)
			return
		}
		if !more && w.wakes.Add(-wakes) == 0 {
			return
		}
		round.Leave()
	}
}

// step sends the next records, from the backend's history if the log's does not reach.
func (w *watcher) step() (more bool, err error) {
	if err := w.ctx.Err(); err != nil {
		return false, err
	}
	var room [eventlog.Batch]*eventlog.Record
	records, position, inLog := w.cursor.Read(room[:0])
	if !inLog {
		w.round.Leave()
		if records, position, err = w.cache.readHistory(w.ctx, w.start.era, position, records); err != nil {
			return false, err
		}
		w.cursor.Skip(position)
	}
	for _, record := range records {
		if err := w.sendRecord(record); err != nil {
			return false, err
		}
	}
	// The first record has waited longest. Timing each would cost more than sending it.
	if len(records) > 0 && records[0].Applied.After(w.opened) {
		w.cache.metrics.Delivered(records[0].Received, records[0].Applied)
	}
	if w.bookmarkDue.Swap(false) {
		err = w.sendBookmark(position, false)
		w.bookmark.Reset(untilBookmark(w.ctx, false))
	}
	return !inLog || len(records) == eventlog.Batch, err
}

func (w *watcher) end(err error) {
	w.cursor.Close()
	if w.release(); w.bookmark != nil {
		w.bookmark.Stop()
	}
	if era := w.start.era.ctx; era.Err() != nil {
		err = apierrors.NewResourceExpired("the cache had to be rebuilt: " + context.Cause(era).Error())
	} else if apierrors.IsResourceExpired(err) {
		w.cache.metrics.Terminated.Inc()
	}
	w.out.End(err)
}

// untilBookmark keeps a first bookmark from following hard on the initial events.
func untilBookmark(ctx context.Context, first bool) time.Duration {
	deadline, ok := ctx.Deadline()
	switch left := time.Until(deadline) - lastBookmarkLead; {
	case ok && left > 0:
		return min(left, bookmarkEvery)
	case ok && first:
		return time.Until(deadline) / 2
	}
	return bookmarkEvery
}
