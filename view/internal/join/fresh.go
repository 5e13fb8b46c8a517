package join

// This file brings a view with revisions of its own up to date with its sources, for a consistent read.

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/serve"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/memstore"
)

// eventWait is how long a read waits for the changes that a source has shown it, before it asks again.
const eventWait = time.Second

// Sync returns a point at which a range of the view has every write that its sources took before the call. The caller
// must answer from exactly that point. A later revision may show an object that was created and deleted before the
// call, if both of its events come late.
func (e *Engine) Sync(ctx context.Context, r storage.Range, firstOnly bool) (*serve.Point, error) {
	if e.first == nil {
		return e.pointAt(ctx, e.Store.Revision())
	}
	sync := func(firstOnly bool) (int64, error) {
		return e.await(ctx, func() []scope {
			return slices.DeleteFunc(e.scopesOf(r), func(s scope) bool { return firstOnly && s.in != e.first })
		})
	}
	revision, err := sync(firstOnly)
	// Once the first source is current, the read may no longer need the source that is away.
	if IsJoinAway(err) {
		if _, err = sync(true); err == nil {
			revision, err = sync(false)
		}
	}
	if err != nil {
		return nil, err
	}
	return e.pointAt(ctx, revision)
}

func without[S interface{ covers(scope) bool }](scopes []scope, covered []S) []scope {
	return slices.DeleteFunc(scopes, func(s scope) bool {
		return slices.ContainsFunc(covered, func(other S) bool { return other.covers(s) })
	})
}

// await returns a revision of the store at which some scopes are current. It calls scopes under the lock.
func (e *Engine) await(ctx context.Context, scopes func() []scope) (int64, error) {
	deadline := time.Now().Add(readTimeout)
	var barriers []barrier
	askAgain := time.Now()
	for {
		now := e.observe(scopes)
		// A conversion that runs again may make new look-ups, so each round works the scopes out again.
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
			return 0, e.errBehind(barriers[behind].in)
		default:
			select {
			case <-now.changed:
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
				return e.blame(s.in, err)
			}
			barriers[i], err = readBarrier(ctx, s)
			return e.blame(s.in, err)
		})
	}
	return barriers, reads.Wait()
}

// prepare refreshes a poll or a list-watch as a view of that source would: it looks the name up, or checks the age.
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
	// scopes are the parts of the sources that the read depends on.
	scopes []scope
	// positions has only the inputs that are live, since any other may have missed a change.
	positions map[*input]position
	changed   <-chan struct{}
}

type position struct {
	state    *index.State
	revision int64
}

func (o observation) passes(b barrier) bool {
	at, live := o.positions[b.in]
	return live && b.passedBy(at.state, at.revision)
}

func (e *Engine) observe(scopes func() []scope) observation {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.advance()
	o := observation{positions: map[*input]position{}, changed: e.changed}
	for _, in := range e.inputs {
		if in.isLive() {
			o.positions[in] = position{in.applied.state, in.appliedThrough()}
		}
	}
	o.revision, o.scopes = e.Store.Revision(), scopes()
	return o
}
