package view

// This file has the steps that a read takes in a view with an engine.

import (
	"context"
	"errors"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/view/internal/join"
	"github.com/freshet-io/freshet/view/internal/memstore"
)

// prepareJoined decides the user's access, and where to answer.
func (v *View) prepareJoined(ctx context.Context, r *read, asked verb) error {
	if _, err := strconv.ParseInt(r.ResourceVersion, 10, 64); errors.Is(err, strconv.ErrRange) {
		return apierrors.NewResourceExpired("too old resource version: it has more than 64 bits")
	}
	prepare := v.prepareOwn
	if v.engine.OnHost() {
		prepare = v.prepareOnHost
	}
	if err := prepare(ctx, r, asked); err != nil {
		return err
	}
	if r.Recursive || !v.engine.Store.Get(r.Key).Exists() {
		return v.engine.Incomplete(r.namespace, r.Access)
	}
	return nil
}

func (v *View) prepareOnHost(ctx context.Context, r *read, asked verb) (err error) {
	q := join.Read{Limit: r.Predicate.Limit, IsWatch: asked == verbWatch, FirstOnly: r.firstOnly, Access: r.question}
	var startsCurrent bool
	if q.Age, startsCurrent, err = memstore.Parse(&r.Query, q.IsWatch); err != nil {
		return err
	}
	if q.Range, err = request.ParseRange(memstore.Prefix, r.Key, r.Recursive); err != nil {
		return err
	}
	q.Resumes = q.IsWatch && !startsCurrent
	if r.at, r.grant, err = v.engine.Read(ctx, q); err != nil {
		return err
	}
	if startsCurrent && r.at.State == nil {
		return apierrors.NewTooManyRequests("the view changes faster than its history can hold", 1)
	}
	if !q.IsWatch {
		r.grant = nil // The access is that of the answer's revision, so a later change does not matter.
	}
	return nil
}

// prepareOwn refuses a revision from before a change of access, and has a consistent read wait for the sources.
func (v *View) prepareOwn(ctx context.Context, r *read, asked verb) (err error) {
	if r.grant, err = v.engine.Grant(ctx, r.question); err != nil {
		return err
	}
	if err := v.prepareSource(ctx, r, asked); err != nil {
		return err
	}
	age, startsCurrent, err := memstore.Parse(&r.Query, asked == verbWatch)
	if err != nil {
		return err
	}
	scope, err := request.ParseRange(memstore.Prefix, r.Key, r.Recursive)
	switch {
	case err != nil:
		return err
	case !startsCurrent && age.Revision > 0 && !r.grant.HeldAt(age.Revision):
		return join.ErrAccessChanged()
	case age == request.Age{} && startsCurrent:
		v.engine.AwaitArrivals(ctx, scope)
		return nil
	case !age.Latest:
		return nil
	}
	at, err := v.engine.Sync(ctx, scope, r.firstOnly)
	if err == nil && at.State != nil && (startsCurrent || asked != verbWatch) {
		r.at = at
	}
	return err
}

// relayedWatch ends its relay and the watch behind that.
type relayedWatch struct {
	events <-chan watch.Event
	stop   context.CancelFunc
}

func (w relayedWatch) ResultChan() <-chan watch.Event { return w.events }
func (w relayedWatch) Stop()                          { w.stop() }

// relay ends a watch with 410 once its access is revoked.
func relay(ctx context.Context, in watch.Interface, revoked <-chan struct{}, done func()) watch.Interface {
	ctx, stop := context.WithCancel(ctx)
	out := make(chan watch.Event, cap(in.ResultChan()))
	go func() {
		defer close(out)
		pass(ctx, in.ResultChan(), out, revoked)
		in.Stop()
		done()
		if isClosed(revoked) {
			select {
			case out <- watch.Event{Type: watch.Error, Object: &join.ErrAccessChanged().ErrStatus}:
			case <-ctx.Done():
			}
		}
	}()
	return relayedWatch{out, stop}
}

func pass(ctx context.Context, in <-chan watch.Event, out chan<- watch.Event, revoked <-chan struct{}) {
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
