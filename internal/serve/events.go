package serve

import (
	"cmp"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/internal/base/stream"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/eventlog"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/object"
	"github.com/freshet-io/freshet/storage"
)

// eventFilter turns entries and changes into the events that one watch sees. It
// never changes, and never waits.
type eventFilter struct {
	scope    storage.Range
	selector index.Selector
	objects  *object.Pool
	// plain gives each event its own plain object, in place of a handle on the shared one.
	plain bool
	// current returns the newest snapshot, which shows whether a bad entry has been healed.
	current func() *cache.Snapshot
	// hidden, unless nil, counts a change that the selector hides.
	hidden func()
}

// check fails if the watch cannot be sent the whole revision, because one of its values cannot be read.
func (f *eventFilter) check(record *eventlog.Record) error {
	for i := range record.Changes {
		change := &record.Changes[i]
		if change.Fault() == nil || !f.scope.Contains(change.Key) {
			continue
		}
		if _, err := f.readable(f.withoutHidden(change), record.Revision); err != nil {
			return err
		}
	}
	return nil
}

// withoutHidden replaces a bad entry by its stub. It drops a bad entry that the watch's user certainly may not see.
func (f *eventFilter) withoutHidden(change *eventlog.Change) *eventlog.Change {
	if change.Fault() == nil {
		return change
	}
	shown := func(e *index.Entry) *index.Entry {
		e = f.selector.Shown(e)
		if e != nil && e.Fault != nil && f.selector.FaultOf(e) == nil {
			return nil
		}
		return e
	}
	return &eventlog.Change{Key: change.Key, Old: shown(change.Old), New: shown(change.New)}
}

// readable returns a change's new entry. If that entry was bad and has been healed, it returns the healed entry.
//
// A fault is reported only while it lasts. A fault that has been overwritten gives
// 410, so that the client lists again and gets past it.
func (f *eventFilter) readable(change *eventlog.Change, revision int64) (*index.Entry, error) {
	if change.Fault() == nil {
		return change.New, nil
	}
	snapshot := f.current()
	if snapshot.State == nil || snapshot.Revision < revision {
		return nil, cmp.Or(f.selector.FaultOf(change.New), f.selector.FaultOf(change.Old)) // The writer has not published this revision yet.
	}
	current := snapshot.State.Get(change.Key)
	lasts := change.New != nil && current != nil && current.Stamp == change.New.Stamp
	switch {
	case lasts && f.selector.FaultOf(current) != nil:
		return nil, f.selector.FaultOf(current)
	case lasts && current.Fault == nil && (change.Old == nil || change.Old.Fault == nil):
		return current, nil
	}
	return nil, apierrors.NewResourceExpired("an earlier value of an object could not be read")
}

// eventFor returns the event that this watch gets for a change. The event's type is empty if the watch gets none.
func (f *eventFilter) eventFor(change *eventlog.Change, revision int64, origin object.Origin) (watch.Event, error) {
	if !f.scope.Contains(change.Key) {
		return watch.Event{}, nil
	}
	change = f.withoutHidden(change)
	entry, err := f.readable(change, revision)
	if err != nil {
		return watch.Event{}, err
	}
	matched, oldErr := f.selector.Matches(change.Old)
	matches, newErr := f.selector.Matches(entry)
	kind := stream.Kind(matched, matches)
	switch {
	case oldErr != nil || newErr != nil:
		return watch.Event{}, errors.Join(oldErr, newErr)
	case matches:
		return f.event(kind, entry, object.Event{Origin: origin}), nil
	case matched:
		return f.event(kind, change.Old, object.Event{Origin: origin, GoneAt: revision, Unselected: entry != nil}), nil
	case f.hidden != nil:
		f.hidden()
	}
	return watch.Event{}, nil
}

func (f *eventFilter) event(kind watch.EventType, entry *index.Entry, event object.Event) watch.Event {
	if f.plain {
		return watch.Event{Type: kind, Object: entry.CopyFor(event)}
	}
	return watch.Event{Type: kind, Object: f.objects.Handle(&entry.Value, event)}
}
