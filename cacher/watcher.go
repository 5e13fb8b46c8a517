package cacher

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"
	utilflowcontrol "k8s.io/apiserver/pkg/util/flowcontrol"

	"github.com/freshet-io/freshet/internal/corrupt"
	"github.com/freshet-io/freshet/internal/eventlog"
	"github.com/freshet-io/freshet/internal/index"
	"github.com/freshet-io/freshet/internal/request"
	"github.com/freshet-io/freshet/internal/shared"
	"github.com/freshet-io/freshet/internal/stream"
	"github.com/freshet-io/freshet/storage"
)

const (
	bookmarkEvery = time.Minute
	// lastBookmarkLead leaves the last bookmark time to reach the client.
	lastBookmarkLead = 2 * time.Second
)

// watcher is the goroutine of one watch: the initial events, and then the log.
type watcher struct {
	cache    *Cacher
	start    start
	scope    storage.Range
	selector index.Selector
	cursor   *eventlog.Cursor
	out      *stream.Stream
	opened   time.Time // older records are a replay, and say nothing of latency

	list, bookmarks, sharded bool
}

func (c *Cacher) newWatcher(req request.Watch, pred apistorage.SelectionPredicate, at start) *watcher {
	w := &watcher{
		cache: c, start: at, opened: time.Now(), scope: req.Range, selector: index.NewSelector(pred),
		list: req.List, bookmarks: pred.AllowWatchBookmarks, sharded: pred.ShardSelector != nil && !pred.ShardSelector.Empty(),
	}
	w.cursor = at.era.log.Open(at.revision, req.Range, w.selector.Terms)
	return w
}

func (w *watcher) run(ctx context.Context, out *stream.Stream) error {
	w.out = out
	defer w.cursor.Close()
	if w.sharded {
		defer w.cache.metrics.Sharded()()
	}
	var err error
	if w.start.state != nil {
		err = w.sendInitial(ctx)
	}
	utilflowcontrol.WatchInitialized(ctx)
	if err == nil && w.start.unproven {
		err = w.prove(ctx)
	}
	if err == nil {
		err = w.follow(ctx)
	}
	if w.start.era.ctx.Err() != nil {
		return apierrors.NewResourceExpired("the cache had to be rebuilt: " + context.Cause(w.start.era.ctx).Error())
	}
	if apierrors.IsResourceExpired(err) {
		w.cache.metrics.Terminated.Inc()
	}
	return err
}

// prove ends a watch from a revision that the backend does not have.
func (w *watcher) prove(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.start.era.ctx, cancel)()
	return w.cache.proveRevision(ctx, w.start.revision)
}

// sendInitial gives up on a client that reads nothing for a whole history
// window: the state that it holds on to is a copy of the cache by then.
func (w *watcher) sendInitial(ctx context.Context) error {
	state := w.start.state
	w.start.state, w.out.Partial = nil, true
	stall := time.NewTicker(w.cache.config.HistoryWindow)
	defer stall.Stop()

	var sendErr error
	sent, sentAtTick := 0, -1
	query := index.Query{Range: w.scope, Selector: &w.selector}
	err := query.Run(state, func(e *index.Entry) bool {
		event := w.event(watch.Added, &e.Value)
		for sendErr = w.send(ctx, event, stall.C); errors.Is(sendErr, errTimer) && sent != sentAtTick; {
			sentAtTick, sendErr = sent, w.send(ctx, event, stall.C)
		}
		sent++
		return sendErr == nil
	})
	w.cache.wantIndexes(query.Wanted)
	w.cache.metrics.Initial.Add(float64(sent))
	if errors.Is(sendErr, errTimer) {
		return apierrors.NewResourceExpired("the client stopped reading the initial events")
	}
	if err = errors.Join(err, sendErr); err == nil && w.list {
		err = w.sendBookmark(ctx, w.start.revision, true)
	}
	w.out.Partial = err != nil
	return err
}

func (w *watcher) follow(ctx context.Context) error {
	var bookmarkDue <-chan time.Time
	var timer *time.Timer
	if w.bookmarks {
		timer = time.NewTimer(untilBookmark(ctx, true))
		defer timer.Stop()
		bookmarkDue = timer.C
	}
	var records []*eventlog.Record
	for bookmark := false; ; {
		position, err := w.read(ctx, &records)
		for i := 0; i < len(records) && err == nil; i++ {
			err = w.sendRecord(ctx, records[i])
		}
		if err == nil && bookmark {
			err, bookmark = w.sendBookmark(ctx, position, false), false
			timer.Reset(untilBookmark(ctx, false))
		}
		if err != nil {
			return err
		}
		clear(records)
		select {
		case <-w.cursor.Ready():
		case <-bookmarkDue:
			bookmark = true
		case <-ctx.Done():
			return ctx.Err()
		case <-w.start.era.ctx.Done():
			return errEraEnded
		}
	}
}

// read fetches the next records, from the backend's history if the log's does not reach.
func (w *watcher) read(ctx context.Context, records *[]*eventlog.Record) (position int64, err error) {
	var inLog bool
	if *records, position, inLog = w.cursor.Read((*records)[:0]); inLog {
		return position, nil
	}
	*records, position, err = w.cache.readHistory(ctx, w.start.era, position, *records)
	w.cursor.Skip(position)
	return position, err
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

// sendRecord sends all that the watcher sees of a revision, or nothing.
func (w *watcher) sendRecord(ctx context.Context, record *eventlog.Record) error {
	var room [1]watch.Event
	events := room[:0]
	for i := range record.Changes {
		event, err := w.see(&record.Changes[i], record.Revision)
		if err != nil {
			return err
		}
		if event.Type != "" {
			events = append(events, event)
		}
	}
	for i, event := range events {
		if err := w.send(ctx, event, nil); err != nil {
			return err
		}
		w.out.Partial = i+1 < len(events)
	}
	if len(events) > 0 && record.Applied.After(w.opened) {
		w.cache.metrics.Delivered(record.Received, record.Applied)
	}
	return nil
}

// see returns the event that a change is to this watcher. Its type is empty if it is none.
func (w *watcher) see(change *eventlog.Change, revision int64) (watch.Event, error) {
	if !w.scope.Contains(change.Key) {
		return watch.Event{}, nil
	}
	if fault := change.Fault(); fault != nil {
		if change.New == nil && w.cache.gates.CorruptDeletion && corrupt.Is(fault.Err) {
			return watch.Event{}, corrupt.Deleted(fault.Err)
		}
		return watch.Event{}, fault.Err
	}
	matched, oldErr := w.selector.Matches(change.Old)
	matches, newErr := w.selector.Matches(change.New)
	switch kind := stream.Kind(matched, matches); {
	case oldErr != nil || newErr != nil:
		return watch.Event{}, errors.Join(oldErr, newErr)
	case matches:
		return w.event(kind, &change.New.Value), nil
	case matched:
		return w.event(kind, change.Gone(revision)), nil
	case w.sharded:
		w.cache.metrics.Filtered()
	}
	return watch.Event{}, nil
}

func (w *watcher) event(kind watch.EventType, value *shared.Value) watch.Event {
	if w.cache.config.PrivateObjects {
		return watch.Event{Type: kind, Object: value.Object.DeepCopyObject()}
	}
	return watch.Event{Type: kind, Object: w.cache.encodings.Handle(value)}
}

func (w *watcher) sendBookmark(ctx context.Context, revision int64, endsInitialEvents bool) error {
	event, err := stream.Bookmark(w.cache.config.New(), revision, endsInitialEvents)
	if err != nil {
		return err
	}
	return w.send(ctx, event, nil)
}

var (
	errTimer    = errors.New("the timer fired")
	errEraEnded = errors.New("the cache was closed or dropped")
)

func (w *watcher) send(ctx context.Context, event watch.Event, timer <-chan time.Time) error {
	// A client that keeps up must not keep a cancelled watch going.
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case w.out.Events <- event:
		return nil
	default:
	}
	select {
	case w.out.Events <- event:
		return nil
	case <-timer:
		return errTimer
	case <-ctx.Done():
		return ctx.Err()
	case <-w.start.era.ctx.Done():
		return errEraEnded
	}
}
