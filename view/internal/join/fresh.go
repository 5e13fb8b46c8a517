package join

// This file brings the view up to date with its sources, for a consistent read.

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/serve"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/source"
)

// eventWait is how long a read waits for the changes that a source has shown it, before it asks again.
const eventWait = time.Second

// barrier is what a scope held at some time after the read began.
type barrier struct {
	scope
	serve.Barrier
}

// Sync returns a revision at which a range of the view has every write to its sources from before the call.
func (e *Engine) Sync(ctx context.Context, r storage.Range) (int64, error) {
	if e.first == nil {
		return e.Store.Revision(), nil
	}
	return e.await(ctx, func() []scope { return e.scopesOf(r) })
}

// Write has what one write has found to be current.
type Write struct{ current []scope }

// SyncFor waits until all that the conversion of a source object looks up has every write from before the request.
func (e *Engine) SyncFor(ctx context.Context, w *Write, original runtime.Object) error {
	for {
		lookup := e.NewLookup()
		_, _ = e.Convert(lookup, source.IDOf(source.MetadataOf(original)), storage.Item{Object: original.DeepCopyObject()})
		missing := without(e.scopesRead(lookup.end()), w.current)
		if len(missing) == 0 {
			return nil
		}
		if _, err := e.await(ctx, func() []scope { return slices.Clone(missing) }); err != nil {
			return err
		}
		w.current = append(w.current, missing...)
	}
}

func without[S interface{ covers(scope) bool }](scopes []scope, covered []S) []scope {
	return slices.DeleteFunc(scopes, func(s scope) bool {
		return slices.ContainsFunc(covered, func(other S) bool { return other.covers(s) })
	})
}

// await returns a revision at which the engine is current in some scopes. Their function is called under the lock.
func (e *Engine) await(ctx context.Context, scopes func() []scope) (int64, error) {
	deadline := time.Now().Add(cache.ReadTimeout)
	var barriers []barrier
	askAgain := time.Now()
	for {
		now := e.observe(scopes)
		// What is converted again may read more, so the scopes are worked out anew each time.
		missing := without(now.scopes, barriers)
		behind := slices.IndexFunc(barriers, func(b barrier) bool { return !now.passes(b) })
		switch {
		case len(missing) > 0:
			more, err := e.readBarriers(ctx, missing)
			if err != nil {
				return 0, err
			}
			barriers = append(barriers, more...)
			askAgain = time.Now().Add(eventWait)
		case behind < 0:
			return now.revision, nil
		case time.Now().After(deadline):
			return 0, apierrors.NewTooManyRequests(fmt.Sprintf("the view is behind %s", barriers[behind].in.source.Name), 1)
		default:
			select {
			case <-now.applied:
			case <-time.After(time.Until(askAgain)):
				barriers = slices.Delete(barriers, behind, behind+1)
			case <-ctx.Done():
				return 0, ctx.Err()
			}
		}
	}
}

func (e *Engine) readBarriers(ctx context.Context, scopes []scope) ([]barrier, error) {
	barriers := make([]barrier, len(scopes))
	reads, ctx := errgroup.WithContext(ctx)
	for i, s := range scopes {
		reads.Go(func() (err error) {
			if err := e.prepare(ctx, s); err != nil {
				return err
			}
			barriers[i].scope = s
			barriers[i].Barrier, err = s.in.Server.Barrier(ctx, s.Range)
			return err
		})
	}
	return barriers, reads.Wait()
}

// prepare does for a source without revisions what its own view would: it has a name looked up, or checks the age.
func (e *Engine) prepare(ctx context.Context, s scope) error {
	store, isStore := s.in.Source.(*memstore.Store)
	switch {
	case !isStore:
		return nil
	case store.LookUp != nil && !s.Recursive:
		return store.LookUp(ctx, s.Key)
	}
	return e.checkAge(s.in)
}

// observation is the engine at one revision of its store.
type observation struct {
	revision int64
	// scopes are those on which a range of the view depends.
	scopes []scope
	// positions lacks an input that may have missed something.
	positions map[*input]position
	applied   <-chan struct{}
}

type position struct {
	state    *index.State
	revision int64
}

func (o observation) passes(b barrier) bool {
	at, live := o.positions[b.in]
	return live && b.PassedBy(at.state, at.revision)
}

func (e *Engine) observe(scopes func() []scope) observation {
	e.mu.Lock()
	defer e.mu.Unlock()
	o := observation{positions: map[*input]position{}, applied: e.applied}
	for _, in := range e.inputs {
		e.catchUp(in)
		if now := in.Server.Cache().Current(); now.Live() && now.Epoch() == in.epoch {
			o.positions[in] = position{in.state, in.revision}
		}
	}
	o.revision, o.scopes = e.Store.Revision(), scopes()
	return o
}

// AwaitWrite gives the view a moment to get a revision of its first source.
func (e *Engine) AwaitWrite(ctx context.Context, revision int64) {
	e.first.Server.Cache().AwaitEvent(ctx, revision, eventWait)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.catchUp(e.first)
}
