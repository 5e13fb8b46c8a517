package access

import (
	"context"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/internal/base/stream"
	"github.com/freshet-io/freshet/view/internal/join"
	"github.com/freshet-io/freshet/view/internal/source"
)

// Watch opens a watch that ends with 410 once the user's access changes. A nil grant is for access that cannot change.
func Watch(ctx context.Context, grant *join.Grant, open func() (watch.Interface, error)) (watch.Interface, error) {
	if grant == nil {
		return open()
	}
	revoked, done := grant.Watch()
	if !grant.Holds() {
		done()
		return stream.Failed(ctx, join.ErrAccessChanged()), nil
	}
	events, err := open()
	if err != nil {
		done()
		return nil, err
	}
	return source.Relay(ctx, events, func(ctx context.Context, out chan<- watch.Event) {
		forwardUntilRevoked(ctx, events.ResultChan(), out, revoked)
		events.Stop()
		done()
		if isClosed(revoked) {
			select {
			case out <- watch.Event{Type: watch.Error, Object: &join.ErrAccessChanged().ErrStatus}:
			case <-ctx.Done():
			}
		}
	}), nil
}

func forwardUntilRevoked(ctx context.Context, in <-chan watch.Event, out chan<- watch.Event, revoked <-chan struct{}) {
	for {
		var event watch.Event
		var open bool
		select {
		case event, open = <-in:
		case <-revoked:
		case <-ctx.Done():
		}
		// An event from after the change must not pass, even if it was ready first.
		if !open || isClosed(revoked) {
			return
		}
		select {
		case out <- event:
		case <-revoked:
			return
		case <-ctx.Done():
			return
		}
	}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
