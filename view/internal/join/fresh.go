package join

// This file brings the view up to date with its sources, for a consistent read.

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/serve"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/source"
)

const (
	// eventWait is how long a read waits for the changes that a source has shown it, before it asks again.
	eventWait = time.Second
	// maxScopes bounds the calls to one source for one object. Past that, one call covers all.
	maxScopes = 8
)

// scope is a part of a source.
type scope struct {
	in *input
	storage.Range
}

func (in *input) scope(id types.NamespacedName) scope {
	return scope{in, storage.Range{Key: source.Key(in.Prefix, id), Recursive: id.Name == ""}}
}

func (s scope) covers(other scope) bool {
	return s.in == other.in && s.Contains(other.Key) && (s.Recursive || !other.Recursive)
}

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
	deadline := time.Now().Add(cache.ReadTimeout)
	var barriers []barrier
	askAgain := time.Now()
	for {
		now := e.observe(r)
		// What is converted again may read more, so the scopes are worked out anew each time.
		missing := slices.DeleteFunc(now.scopes, func(s scope) bool {
			return slices.ContainsFunc(barriers, func(b barrier) bool { return b.covers(s) })
		})
		behind := slices.IndexFunc(barriers, func(b barrier) bool { return !now.passes(b) })
		switch {
		case len(missing) > 0:
			more, err := readBarriers(ctx, missing)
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

func readBarriers(ctx context.Context, scopes []scope) ([]barrier, error) {
	barriers := make([]barrier, len(scopes))
	reads, ctx := errgroup.WithContext(ctx)
	for i, s := range scopes {
		reads.Go(func() (err error) {
			if s.in.Prepare != nil {
				consistent := serve.Query{Key: s.Key}
				consistent.Recursive = s.Recursive
				if err := s.in.Prepare(ctx, &consistent, false); err != nil {
					return err
				}
			}
			barriers[i].scope = s
			barriers[i].Barrier, err = s.in.Server.Barrier(ctx, s.Range)
			return err
		})
	}
	return barriers, reads.Wait()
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

func (e *Engine) observe(r storage.Range) observation {
	e.mu.Lock()
	defer e.mu.Unlock()
	o := observation{positions: map[*input]position{}, applied: e.applied}
	for _, in := range e.inputs {
		e.catchUp(in)
		if now := in.Server.Cache().Current(); now.Live() && now.Epoch() == in.epoch {
			o.positions[in] = position{in.state, in.revision}
		}
	}
	o.revision, o.scopes = e.Store.Revision(), e.scopesOf(r)
	return o
}

func (e *Engine) scopesOf(r storage.Range) []scope {
	var part types.NamespacedName
	if !e.Many { // Otherwise any origin may give any name.
		var inView bool
		if part, inView = e.Served.SourceScope(memstore.Prefix, r); !inView {
			return nil
		}
	}
	scopes := []scope{e.first.scope(part)}
	for _, in := range e.inputs {
		scopes = append(scopes, e.joinedScopes(in, part)...)
	}
	return scopes
}

// joinedScopes returns what the origins in a part of the first source have read of an input.
func (e *Engine) joinedScopes(in *input, part types.NamespacedName) (scopes []scope) {
	if part.Name != "" {
		for _, d := range e.origins[source.Key(e.first.Prefix, part)].read {
			id := types.NamespacedName{Namespace: d.namespace, Name: d.name}
			if d.index != nil {
				id.Name = ""
			}
			if d.source == in.source && !slices.Contains(scopes, in.scope(id)) && len(scopes) <= maxScopes {
				scopes = append(scopes, in.scope(id))
			}
		}
	}
	switch {
	case part.Name != "" && len(scopes) <= maxScopes, !in.readByConvert:
		return scopes
	case in.readAcrossNamespaces:
		return []scope{in.scope(types.NamespacedName{})}
	}
	return []scope{in.scope(types.NamespacedName{Namespace: part.Namespace})}
}

// AwaitWrite gives the view a moment to get a revision of its first source.
func (e *Engine) AwaitWrite(ctx context.Context, revision int64) {
	e.first.Server.Cache().AwaitEvent(ctx, revision, eventWait)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.catchUp(e.first)
}
