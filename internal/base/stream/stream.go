// Package stream is the channel end of a watch, for the cache and the etcd store.
package stream

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/request"
)

// The watch handler flushes whenever the channel is empty, so a buffer lets it
// write several events at once. But a stalled client keeps what is in it alive.
const (
	maxBuffer   = 32
	minBuffer   = 10
	bufferBytes = 1 << 20
)

// Stream is a watch.Interface. It has one sender at a time.
type Stream struct {
	// Events stays readable after Stop.
	Events chan watch.Event
	// Partial is set by the sender while it has sent only part of a revision or
	// of the initial events. A client that resumed there would miss the rest.
	Partial bool

	ctx    context.Context
	stop   context.CancelFunc
	owner  *group.Group
	joined bool
}

// Open returns a stream. The owner's Close waits until End is called. size is the typical stored size of the objects,
// or zero. The returned context ends when ctx ends or Stop is called.
func Open(ctx context.Context, owner *group.Group, size int64) (*Stream, context.Context) {
	buffer := min(max(bufferBytes/max(1, size), minBuffer), maxBuffer)
	s := &Stream{Events: make(chan watch.Event, buffer), owner: owner, joined: owner.Join()}
	s.ctx, s.stop = context.WithCancel(ctx)
	return s, s.ctx
}

// End sends an ERROR event for err, which may wait for the client, and closes the channel. If the owner is closed, End
// sends no event, unless the owner's cause is a 410 or the stream is Partial.
func (s *Stream) End(err error) {
	defer close(s.Events)
	defer s.stop()
	if s.joined {
		s.owner.Leave()
	}
	switch closed := context.Cause(s.owner.Context()); {
	case closed == nil:
	case apierrors.IsResourceExpired(closed):
		err = closed
	case s.Partial:
		err = apierrors.NewResourceExpired("the store was closed in the middle of a revision")
	default:
		return
	}
	if err != nil && s.ctx.Err() == nil {
		_ = s.Send(s.ctx, errorEvent(err))
	}
}

// Failed returns a watch that ends at once with err, or with no event if ctx is done.
func Failed(ctx context.Context, err error) *Stream {
	s := &Stream{Events: make(chan watch.Event, 1), stop: func() {}}
	if ctx.Err() == nil {
		s.Events <- errorEvent(err)
	}
	close(s.Events)
	return s
}

// ResultChan implements watch.Interface.
func (s *Stream) ResultChan() <-chan watch.Event { return s.Events }

// Stop implements watch.Interface.
func (s *Stream) Stop() { s.stop() }

// Room is how many events can be sent without a wait.
func (s *Stream) Room() int { return cap(s.Events) - len(s.Events) }

// ErrStalled says that the client has read nothing for too long.
var ErrStalled = errors.New("the client has stopped reading")

// Send waits for room in the channel.
func (s *Stream) Send(ctx context.Context, event watch.Event) error {
	return s.SendUntil(ctx, event, nil)
}

// SendUntil is Send that gives up with ErrStalled when a timer fires.
func (s *Stream) SendUntil(ctx context.Context, event watch.Event, timer <-chan time.Time) error {
	// A client that keeps up must not keep a cancelled watch going.
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case s.Events <- event:
		return nil
	default:
	}
	select {
	case s.Events <- event:
		return nil
	case <-timer:
		return ErrStalled
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Expired is the error for a watch whose next event is gone.
func Expired() error {
	return apierrors.NewResourceExpired("The resourceVersion for the provided watch is too old.")
}

// Bookmark makes a bookmark of the empty object obj.
func Bookmark(obj runtime.Object, revision int64, endsInitialEvents bool) (watch.Event, error) {
	err := request.Versioner.UpdateObject(obj, uint64(revision))
	if err == nil && endsInitialEvents {
		err = apistorage.AnnotateInitialEventsEndBookmark(obj)
	}
	return watch.Event{Type: watch.Bookmark, Object: obj}, err
}

// Kind returns a change's event type, given whether the selector matched the object before the change and matches it
// now. The type is empty if the watcher does not see the change.
func Kind(matched, matches bool) watch.EventType {
	switch {
	case matched && matches:
		return watch.Modified
	case matches:
		return watch.Added
	case matched:
		return watch.Deleted
	}
	return ""
}

func errorEvent(err error) watch.Event {
	var known apierrors.APIStatus
	if !errors.As(err, &known) {
		known = apierrors.NewInternalError(err)
	}
	status := known.Status()
	return watch.Event{Type: watch.Error, Object: &status}
}
