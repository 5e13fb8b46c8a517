package join

// This file finds the answer to a read of a view that has its host's revisions.

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/catchup"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/serve"
	"github.com/freshet-io/freshet/storage"
)

const (
	// A list may have the host list stampsPerItem further stamps for each object that it returns, up to largestScope in
	// all.
	stampsPerItem = 8
	largestScope  = 4096
)

// Read is a get, a list or a watch.
type Read struct {
	storage.Range
	request.Age
	// Limit is zero for none.
	Limit int64
	// Resumes is for a watch without initial events.
	IsWatch, Resumes bool
	// FirstOnly has conversions take the joined sources as they were last known. Access never does.
	FirstOnly bool
	// Access is nil if the user's access cannot change.
	Access *Question
}

// Read returns the point to answer at, and the user's access there.
//
//	any state will do, or the frontier has the revision    the cache
//	the host's current revision, or one past the frontier  a Reading
func (e *Engine) Read(ctx context.Context, q Read) (*serve.Point, *Grant, error) {
	if q.Age == (request.Age{}) && !q.Resumes {
		newer := q
		if newer.Revision = e.lastArrival(q.Range); newer.Revision > 0 {
			patient, cancel := context.WithTimeout(ctx, arrivalWait)
			defer cancel()
			if at, grant, err := e.Read(patient, newer); err == nil {
				return at, grant, nil
			}
		}
	}
	now, err := e.current()
	switch {
	case err != nil:
		return nil, nil, err
	case now.order != onHost || now.hasGap && q.IsWatch:
		return nil, nil, errStarting()
	case !q.Latest && (q.Revision == 0 || q.Revision <= now.revision && !now.hasGap):
		return e.readCache(ctx, q, now)
	}
	r, err := e.newReading()
	if err != nil {
		return nil, nil, err
	}
	if (q.Exact || q.Resumes) && !q.Latest && q.Revision < r.from {
		if now, err = e.current(); err != nil || now.hasGap {
			return nil, nil, catchup.TooOld(q.Revision, r.from, "")
		}
		return e.readCache(ctx, q, now) // The frontier has just passed it.
	}
	return r.read(ctx, q)
}

func (e *Engine) readCache(ctx context.Context, q Read, now *publication) (*serve.Point, *Grant, error) {
	revision := now.revision
	if (q.Exact || q.Resumes) && q.Revision > 0 {
		revision = q.Revision
	}
	grant, _, err := e.ask(q.Access, now.sources, now.revision)
	if err != nil {
		return nil, nil, err
	}
	at, err := e.pointAt(ctx, revision)
	switch {
	case err != nil:
		return nil, nil, err
	case revision < now.oldest && q.Resumes:
		return nil, nil, catchup.TooOld(revision, now.oldest, "")
	case revision < now.oldest:
		at.State = nil
	case revision < now.revision && !grant.HeldAt(revision):
		return nil, nil, ErrAccessChanged()
	case q.Resumes:
		// If the revision changed the user's access, its events may show objects that the user could not see. So they are not
		// sent again.
		at.State, at.MidRevision = nil, q.Revision > 0 && grant.HeldAt(revision-1)
	}
	return at, grant, nil
}

// pointAt waits for the cache to get a revision that the store has. The point has no state if the history has dropped that.
func (e *Engine) pointAt(ctx context.Context, revision int64) (*serve.Point, error) {
	snapshot, err := e.cache.Snapshot(ctx, cache.Freshness{Revision: revision})
	if cache.Unavailable(err) || apierrors.IsTimeout(err) {
		err = errStarting()
	}
	if err != nil {
		return nil, err
	}
	return &serve.Point{Snapshot: snapshot, Revision: revision, State: snapshot.StateAt(revision)}, nil
}

func (r *Reading) read(ctx context.Context, q Read) (*serve.Point, *Grant, error) {
	e := r.engine
	var part *scope
	if id, inView := e.partOf(q.Range); inView && !q.Resumes {
		part = new(e.first.scope(id))
	}
	r.budget = r.budgetFor(q, part)
	if err := r.goTo(ctx, q.Age, part); err != nil {
		return nil, nil, err
	}
	var p preview
	var grant *Grant
	err := r.settle(ctx, func() (_ []check, err error) {
		if part != nil {
			if p, err = r.preview(*part, q.FirstOnly); err != nil {
				return nil, err
			}
		}
		var read []dependency
		grant, read, err = e.ask(q.Access, r.sourcesAt(r.revision), r.revision)
		return append(p.checks, r.checksOf(read, r.revision)...), err
	})
	if err != nil {
		return nil, nil, err
	}
	at, err := r.pointOf(ctx, q, p)
	if err == nil && q.Resumes {
		at.State, at.MidRevision = nil, !q.Latest && !r.changesAccess(grant)
	}
	return at, grant, err
}

// budgetFor returns how many stamps a read may list. It grows with the size of the answer.
func (r *Reading) budgetFor(q Read, part *scope) int {
	items := 0
	if part != nil && q.Recursive {
		for range part.keys(r.timelines[part.in.number].at(r.seen)) {
			if items++; int64(items) == q.Limit || items == largestScope {
				break
			}
		}
	}
	return min(smallScope+stampsPerItem*items, largestScope)
}

func (r *Reading) goTo(ctx context.Context, age request.Age, part *scope) error {
	if age.Latest {
		return r.goToCurrent(ctx, part)
	}
	r.revision = max(age.Revision, r.from)
	if r.revision <= r.seen {
		return nil
	}
	return r.engine.blame(r.engine.first, r.engine.first.cache().Origin.AwaitRevision(ctx, r.revision))
}

// changesAccess reports whether a step at exactly the reading's revision changes something that a grant has read.
func (r *Reading) changesAccess(g *Grant) bool {
	return g != nil && slices.ContainsFunc(r.sourcesAt(r.revision), func(s *step) bool {
		return s.revision == r.revision && slices.ContainsFunc(s.changed, func(d dependency) bool { return slices.Contains(g.read, d) })
	})
}

// pointOf returns the cache's state with a preview's changes applied.
func (r *Reading) pointOf(ctx context.Context, q Read, p preview) (*serve.Point, error) {
	at, err := r.engine.pointAt(ctx, p.base)
	if err != nil {
		return nil, err
	}
	at.Revision = r.revision
	if p.base == 0 {
		at.State = emptyState
	}
	if at.State == nil || len(p.changed) == 0 {
		return at, nil
	}
	tree := index.NewBuilder()
	for entry := range at.State.All(q.Range, "") {
		tree.Set(entry.Key, entry)
	}
	for key, record := range p.changed {
		var entry *index.Entry
		if record.Exists() {
			entry = r.engine.cache.Origin.Entry(record.Item)
		}
		tree.Set(key, entry)
	}
	at.State = tree.Freeze()
	return at, nil
}
