package engine

import (
	"errors"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/internal/base/corrupt"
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
	// encodings is nil for a watch that gets private objects.
	encodings *shared.Pool
	// corruptDeletion is the gate of that name.
	corruptDeletion bool
	// filtered, unless nil, counts a change that the selector hides.
	filtered func()
}

// events appends all that the watch sees of a revision, or fails.
func (l *lens) events(into []watch.Event, record *eventlog.Record) ([]watch.Event, error) {
	for i := range record.Changes {
		event, err := l.see(&record.Changes[i], record.Revision)
		if err != nil {
			return nil, err
		}
		if event.Type != "" {
			into = append(into, event)
		}
	}
	return into, nil
}

// see returns the event that a change is to this watch. Its type is empty if it is none.
func (l *lens) see(change *eventlog.Change, revision int64) (watch.Event, error) {
	if !l.scope.Contains(change.Key) {
		return watch.Event{}, nil
	}
	if fault := change.Fault(); fault != nil {
		if change.New == nil && l.corruptDeletion && corrupt.Is(fault.Err) {
			return watch.Event{}, corrupt.Deleted(fault.Err)
		}
		return watch.Event{}, fault.Err
	}
	matched, oldErr := l.selector.Matches(change.Old)
	matches, newErr := l.selector.Matches(change.New)
	kind := stream.Kind(matched, matches)
	switch {
	case oldErr != nil || newErr != nil:
		return watch.Event{}, errors.Join(oldErr, newErr)
	case matches:
		return l.event(kind, &change.New.Value), nil
	case matched:
		return l.event(kind, change.Gone(revision)), nil
	case l.filtered != nil:
		l.filtered()
	}
	return watch.Event{}, nil
}

func (l *lens) event(kind watch.EventType, value *shared.Value) watch.Event {
	if l.encodings == nil {
		return watch.Event{Type: kind, Object: value.Object.DeepCopyObject()}
	}
	return watch.Event{Type: kind, Object: l.encodings.Handle(value)}
}
