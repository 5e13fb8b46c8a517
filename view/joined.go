package view

// This file has the steps that a read takes in a view with an engine.

import (
	"context"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/view/internal/memstore"
)

func errAccessChanged() *apierrors.StatusError {
	return apierrors.NewResourceExpired("too old resource version: what you may see has changed since")
}

// prepareJoined refuses a revision from before a change of access, and has a consistent read wait for the sources.
func (v *View) prepareJoined(ctx context.Context, r *read, isWatch bool) error {
	age, startsCurrent, err := memstore.Parse(&r.Query, isWatch)
	if err != nil {
		return err
	}
	if !startsCurrent && age.Revision > 0 && !r.grant.HeldAt(age.Revision) {
		return errAccessChanged()
	}
	if age.Latest {
		scope, err := request.ParseRange(memstore.Prefix, r.Key, r.Recursive)
		if err != nil {
			return err
		}
		if r.synced, err = v.engine.Sync(ctx, scope); err != nil {
			return err
		}
	}
	if r.Recursive || !v.engine.Store.Get(r.Key).Exists() {
		return v.engine.Incomplete(r.namespace, r.Access)
	}
	return nil
}

// pin has a consistent list read the revision that was found to be current.
func (r *read) pin() (pinned bool) {
	if r.synced == 0 || r.Predicate.Continue != "" {
		return false
	}
	r.ResourceVersion, r.ResourceVersionMatch = strconv.FormatInt(r.synced, 10), metav1.ResourceVersionMatchExact
	return true
}

// relayedWatch ends its relay and the watch behind that.
type relayedWatch struct {
	events <-chan watch.Event
	stop   context.CancelFunc
}

func (w relayedWatch) ResultChan() <-chan watch.Event { return w.events }
func (w relayedWatch) Stop()                          { w.stop() }

// relay completes the resource versions of a watch, and ends it with 410 once its access is revoked.
func (v *View) relay(ctx context.Context, in watch.Interface, revoked <-chan struct{}, done func()) watch.Interface {
	ctx, stop := context.WithCancel(ctx)
	out := make(chan watch.Event, cap(in.ResultChan()))
	go func() {
		defer close(out)
		v.pass(ctx, in.ResultChan(), out, revoked)
		in.Stop()
		done()
		if isClosed(revoked) {
			select {
			case out <- watch.Event{Type: watch.Error, Object: &errAccessChanged().ErrStatus}:
			case <-ctx.Done():
			}
		}
	}()
	return relayedWatch{out, stop}
}

func (v *View) pass(ctx context.Context, in <-chan watch.Event, out chan<- watch.Event, revoked <-chan struct{}) {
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
		if metadata, err := meta.Accessor(event.Object); err == nil && (event.Type == watch.Deleted || event.Type == watch.Bookmark) {
			v.versions.complete(metadata)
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
