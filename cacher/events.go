package cacher

// This file turns entries and records into a watcher's events.

import (
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/base/stream"
	"github.com/freshet-io/freshet/internal/engine/eventlog"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/internal/engine/shared"
)

// sendInitial gives up on a client that reads nothing for a whole history
// window: the state that it holds on to is a copy of the cache by then.
func (w *watcher) sendInitial(list bool) error {
	state := w.start.state
	if state == nil {
		return nil
	}
	w.start.state, w.out.Partial = nil, true
	stall := time.NewTicker(w.cache.config.HistoryWindow)
	defer stall.Stop()

	var sendErr error
	sent, sentAtTick := 0, -1
	query := index.Query{Range: w.scope, Selector: &w.selector}
	err := query.Run(state, func(e *index.Entry) bool {
		event := w.event(watch.Added, &e.Value)
		for sendErr = w.send(event, stall.C); errors.Is(sendErr, errTimer) && sent != sentAtTick; {
			sentAtTick, sendErr = sent, w.send(event, stall.C)
		}
		sent++
		return sendErr == nil
	})
	w.cache.wantIndexes(query.Wanted)
	w.cache.metrics.Initial.Add(float64(sent))
	if errors.Is(sendErr, errTimer) {
		return apierrors.NewResourceExpired("the client stopped reading the initial events")
	}
	if err = errors.Join(err, sendErr); err == nil && list {
		err = w.sendBookmark(w.start.revision, true)
	}
	w.out.Partial = err != nil
	return err
}

// sendRecord sends all that the watcher sees of a revision, or nothing.
func (w *watcher) sendRecord(record *eventlog.Record) error {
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
		if err := w.send(event, nil); err != nil {
			return err
		}
		w.out.Partial = i+1 < len(events)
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

func (w *watcher) sendBookmark(revision int64, endsInitialEvents bool) error {
	event, err := stream.Bookmark(w.cache.config.New(), revision, endsInitialEvents)
	if err != nil {
		return err
	}
	return w.send(event, nil)
}

var errTimer = errors.New("the timer fired")

func (w *watcher) send(event watch.Event, timer <-chan time.Time) error {
	// A client that keeps up must not keep a cancelled watch going.
	if err := w.ctx.Err(); err != nil {
		return err
	}
	select {
	case w.out.Events <- event:
		return nil
	default:
	}
	w.round.Leave()
	select {
	case w.out.Events <- event:
		return nil
	case <-timer:
		return errTimer
	case <-w.ctx.Done():
		return w.ctx.Err()
	}
}
