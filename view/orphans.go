package view

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/view/internal/source"
)

const (
	// orphaningTime is how long the collector is given to orphan the dependents of an object that is gone.
	orphaningTime = 10 * time.Second
	// deadlineLead leaves an event time to reach its client before the watch times out.
	deadlineLead = 2 * time.Second
)

// orphanDelay relays the control plane's watch, and delays the DELETED event of an object whose
// dependents are being orphaned. A deletion at the source has no hold, so the object can be gone
// before the collector is done with the served one. At that event it would delete the rest.
type orphanDelay struct {
	ctx context.Context
	out chan watch.Event
	// delayed is in the order of its times.
	delayed []delayedEvent
	// position is the last resource version that was sent.
	position string
}

type delayedEvent struct {
	watch.Event
	due time.Time
}

// relayedWatch ends its relay and the watch behind that.
type relayedWatch struct {
	events <-chan watch.Event
	stop   context.CancelFunc
}

func (w relayedWatch) ResultChan() <-chan watch.Event { return w.events }
func (w relayedWatch) Stop()                          { w.stop() }

func delayOrphanings(ctx context.Context, in watch.Interface) watch.Interface {
	const buffered = 10
	ctx, stop := context.WithCancel(ctx)
	d := &orphanDelay{ctx: ctx, out: make(chan watch.Event, buffered)}
	go func() {
		defer close(d.out)
		defer in.Stop()
		d.run(in.ResultChan())
	}()
	return relayedWatch{d.out, stop}
}

func (d *orphanDelay) run(in <-chan watch.Event) {
	for d.ctx.Err() == nil {
		var due <-chan time.Time
		if len(d.delayed) > 0 {
			due = time.After(time.Until(d.delayed[0].due))
		}
		select {
		case <-d.ctx.Done():
		case <-due:
			d.release(func(e delayedEvent) bool { return !e.due.After(time.Now()) })
		case event, open := <-in:
			if !open || event.Type == watch.Error {
				d.release(func(delayedEvent) bool { return true })
			}
			if !open {
				return
			}
			d.take(event)
		}
	}
}

func (d *orphanDelay) take(event watch.Event) {
	obj, err := meta.Accessor(event.Object)
	if err != nil {
		d.send(event)
		return
	}
	if event.Type == watch.Deleted && obj.GetDeletionTimestamp() != nil && slices.Contains(obj.GetFinalizers(), metav1.FinalizerOrphanDependents) {
		wait := orphaningTime
		if deadline, ok := d.ctx.Deadline(); ok {
			wait = min(wait, time.Until(deadline)-deadlineLead)
		}
		d.delayed = append(d.delayed, delayedEvent{event, time.Now().Add(wait)})
		return
	}
	if event.Type == watch.Added {
		d.release(func(e delayedEvent) bool { return source.IDOf(source.MetadataOf(e.Object)) == source.IDOf(obj) })
	}
	d.position = obj.GetResourceVersion()
	d.send(event)
}

// release sends the chosen events. None may take the client's position back.
func (d *orphanDelay) release(chosen func(delayedEvent) bool) {
	d.delayed = slices.DeleteFunc(d.delayed, func(e delayedEvent) bool {
		if !chosen(e) {
			return false
		}
		obj := source.MetadataOf(e.Object)
		if order, err := resourceversion.CompareResourceVersion(obj.GetResourceVersion(), d.position); err == nil && order < 0 {
			obj.SetResourceVersion(d.position)
		}
		d.position = obj.GetResourceVersion()
		d.send(e.Event)
		return true
	})
}

func (d *orphanDelay) send(event watch.Event) {
	select {
	case d.out <- event:
	case <-d.ctx.Done():
	}
}
