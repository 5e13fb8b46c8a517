package engine

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/internal/base/stream"
	"github.com/freshet-io/freshet/internal/engine/eventlog"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/internal/engine/shared"
	"github.com/freshet-io/freshet/storage"
)

// lens turns entries and changes into the events that one watch sees. It never
// changes, and never waits.
type lens struct {
	scope    storage.Range
	selector index.Selector
	pool     *shared.Pool
	// private gives each event a plain object of its own.
	private bool
	// shelf tells what has become of a bad entry.
	shelf *shelf
	// filtered, unless nil, counts a change that the selector hides.
	filtered func()
}

// check fails if the watch cannot be shown all of a revision.
func (l *lens) check(record *eventlog.Record) error {
	for i := range record.Changes {
		change := &record.Changes[i]
		if change.Fault() == nil || !l.scope.Contains(change.Key) {
			continue
		}
		if _, err := l.readable(change, record.Revision); err != nil {
			return err
		}
	}
	return nil
}

// readable returns a change's new entry or, if that was bad and has been healed, the healed one.
//
// A fault is reported only while it lasts. One that has been overwritten is 410,
// on which the client lists again and is past it.
func (l *lens) readable(change *eventlog.Change, revision int64) (*index.Entry, error) {
	if change.Fault() == nil {
		return change.New, nil
	}
	ed := l.shelf.load()
	if ed.era == nil || ed.revision < revision {
		return nil, change.Fault().Err // The writer has only just met it.
	}
	current := ed.state.Get(change.Key)
	lasts := change.New != nil && current != nil && current.Stamp == change.New.Stamp
	switch {
	case lasts && current.Fault != nil:
		return nil, current.Fault.Err
	case lasts && (change.Old == nil || change.Old.Fault == nil):
		return current, nil
	}
	return nil, apierrors.NewResourceExpired("an earlier value of an object could not be read")
}

// see returns the event that a change is to this watch. Its type is empty if it is none.
func (l *lens) see(change *eventlog.Change, revision int64) (watch.Event, error) {
	if !l.scope.Contains(change.Key) {
		return watch.Event{}, nil
	}
	entry, err := l.readable(change, revision)
	if err != nil {
		return watch.Event{}, err
	}
	matched, oldErr := l.selector.Matches(change.Old)
	matches, newErr := l.selector.Matches(entry)
	kind := stream.Kind(matched, matches)
	switch {
	case oldErr != nil || newErr != nil:
		return watch.Event{}, errors.Join(oldErr, newErr)
	case matches:
		return l.event(kind, entry, shared.Event{}), nil
	case matched:
		return l.event(kind, change.Old, shared.Event{GoneAt: revision}), nil
	case l.filtered != nil:
		l.filtered()
	}
	return watch.Event{}, nil
}

func (l *lens) event(kind watch.EventType, entry *index.Entry, event shared.Event) watch.Event {
	if l.private {
		return watch.Event{Type: kind, Object: entry.CopyFor(event)}
	}
	return watch.Event{Type: kind, Object: l.pool.Handle(&entry.Value, event)}
}
