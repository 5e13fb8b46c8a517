package source

import (
	"context"

	"k8s.io/apimachinery/pkg/watch"
)

// Relay returns a watch in front of another. forward runs on a goroutine of its own, and sends the events.
// It must stop the inner watch and return once its context ends, which happens when the returned watch is stopped.
func Relay(ctx context.Context, inner watch.Interface, forward func(ctx context.Context, out chan<- watch.Event)) watch.Interface {
	ctx, stop := context.WithCancel(ctx)
	out := make(chan watch.Event, cap(inner.ResultChan()))
	go func() {
		defer close(out)
		forward(ctx, out)
	}()
	return relayedWatch{out, stop}
}

type relayedWatch struct {
	events <-chan watch.Event
	stop   context.CancelFunc
}

func (w relayedWatch) ResultChan() <-chan watch.Event { return w.events }
func (w relayedWatch) Stop()                          { w.stop() }
