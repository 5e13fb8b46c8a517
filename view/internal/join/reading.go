package join

// This file tells one request what the sources had at a revision past the frontier.

import (
	"context"
	"errors"
	"slices"
	"sort"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/metadata"
)

const (
	// readTimeout leaves time for a proof, and for a second one.
	readTimeout = 5 * time.Second
	// smallScope is the most stamps that a reading lists in one call, unless its answer is large too.
	smallScope = 1024
	// Once maxStampReaders readings wait for stamps, further readings wait for a proof, since one proof serves them all.
	maxStampReaders = 32
)

// Reading reads the sources at one revision of the host. It uses the steps that have arrived, and verifies only the
// scopes that the request depends on. For a small scope, it has the host list the stamps at that revision. For a large
// scope, it waits for a proof. One goroutine owns a Reading.
type Reading struct {
	engine   *Engine
	revision int64
	// from is the frontier when the reading began. seen is the highest revision that a source had shown by then.
	from, seen int64
	// budget is the most objects that a scope can have and still count as small.
	budget    int
	timelines []timeline
	// stamps has what the host has listed for each check. The value is nil if the check must wait for a proof.
	stamps map[check]*metadata.Page
	// moved says that a step at or before revision has arrived since the last attempt, so the work must be done again.
	moved bool
}

// timeline has the steps of one input since a reading began.
type timeline struct {
	// steps starts with the last step that the engine had applied by then.
	steps   []*step
	through int64
	live    bool
}

// at returns the last step up to a revision.
func (t *timeline) at(revision int64) *step {
	later := sort.Search(len(t.steps), func(i int) bool { return t.steps[i].revision > revision })
	return t.steps[max(0, later-1)]
}

// check is a scope that must be as the host had it at a revision.
type check struct {
	scope
	revision int64
	// byProof says that only a proof settles the check, and a list of stamps does not.
	byProof bool
}

// checksOf returns the checks for look-ups that were made at a revision.
func (r *Reading) checksOf(read []dependency, revision int64) (checks []check) {
	for _, s := range r.engine.scopesRead(r.sourcesAt(revision), read) {
		checks = append(checks, check{scope: s, revision: revision})
	}
	return checks
}

func (e *Engine) newReading() (*Reading, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.order != onHost {
		return nil, errStarting()
	}
	r := &Reading{engine: e, budget: smallScope, stamps: map[check]*metadata.Page{}}
	if !e.hasGap {
		r.from = e.revision
	}
	for _, in := range e.inputs {
		r.timelines = append(r.timelines, timeline{steps: []*step{in.applied}})
		r.from, r.seen = max(r.from, in.applied.revision), max(r.seen, in.through())
	}
	return r, r.extend()
}

// extend adds the steps that have arrived. The caller has the lock.
func (r *Reading) extend() error {
	for i, in := range r.engine.inputs {
		t := &r.timelines[i]
		for next := t.steps[len(t.steps)-1].next; next != nil; next = next.next {
			if next.isJump || r.engine.order != onHost {
				return errStarting()
			}
			t.steps = append(t.steps, next)
			r.moved = r.moved || next.revision <= r.revision
		}
		t.through, t.live = in.through(), in.isLive()
	}
	return nil
}

func (r *Reading) refresh() error {
	r.engine.mu.Lock()
	defer r.engine.mu.Unlock()
	return r.extend()
}

func (r *Reading) sourcesAt(revision int64) sources {
	all := make(sources, len(r.timelines))
	for i := range r.timelines {
		all[i] = r.timelines[i].at(revision)
	}
	return all
}

// goToCurrent moves the reading to the host's current revision. part is nil, or a scope of the first source. If that
// scope is small, one call returns both the revision and the scope's stamps.
func (r *Reading) goToCurrent(ctx context.Context, part *scope) (err error) {
	e, before := r.engine, r.engine.first.cache().Current()
	if part != nil && r.mayList(check{scope: *part, revision: r.seen}) {
		var listed *metadata.Page
		if listed, r.revision, err = r.list(ctx, check{scope: *part}); err == nil {
			r.stamps[check{scope: *part, revision: r.revision}] = listed
		}
	} else {
		r.revision, err = e.currentRevision(ctx)
	}
	if err != nil {
		return err
	}
	if r.revision < r.seen {
		return e.doubt()
	}
	e.first.cache().Origin.Saw(before, r.revision)
	// Two counters may be equal by chance, until one moves.
	if len(e.inputs) > 1 && !e.movedTogether.Load() && errors.Is(e.readInTurn(ctx), errNoOrder) {
		return e.doubt()
	}
	return nil
}

func (e *Engine) currentRevision(ctx context.Context) (int64, error) {
	revision, err := e.first.cache().Origin.Revision(ctx)
	return revision, e.blame(e.first, err)
}

// doubt has the counters compared again. It is called for a revision that only a restore or a second counter explains.
func (e *Engine) doubt() error {
	e.update(func() { e.doubted = true })
	return apierrors.NewTooManyRequests("the revisions of the view's sources are being compared", 1)
}

// settle repeats work until all the checks that it returns hold. An error of work counts only then, because a late
// event may have caused the error.
func (r *Reading) settle(ctx context.Context, work func() ([]check, error)) error {
	deadline := time.Now().Add(readTimeout)
	for {
		if err := r.refresh(); err != nil {
			return err
		}
		checks, result := work()
		open := slices.DeleteFunc(checks, r.holds)
		if len(open) == 0 {
			return result
		}
		needsFrontier := slices.ContainsFunc(open, func(c check) bool { return c.byProof })
		ofFirst := slices.DeleteFunc(slices.Clone(open), func(c check) bool { return c.in != r.engine.first })
		r.moved = false
		switch err := r.await(ctx, open, deadline); {
		case IsJoinAway(err) && len(ofFirst) > 0 && r.await(ctx, ofFirst, deadline) == nil && r.moved:
			// A late event of the first source has arrived, so the work may no longer need the source that is away.
		case err != nil:
			return err
		case !r.moved && !needsFrontier:
			return result
		}
	}
}

func (r *Reading) await(ctx context.Context, open []check, deadline time.Time) error {
	e := r.engine
	if err := r.listAll(ctx, open, deadline); err != nil {
		return err
	}
	var err error
	passed := func() bool {
		err = r.extend()
		open = slices.DeleteFunc(open, r.holds)
		return err != nil || len(open) == 0
	}
	if e.waitFor(ctx, 0, passed) {
		return err
	}
	// Ask for proofs. They also deliver the events of a watch that hangs.
	e.update(func() {
		for _, c := range open {
			c.in.wanted = max(c.in.wanted, c.revision)
		}
	})
	if i := slices.IndexFunc(open, func(c check) bool { return c.in.cache().Lag() > readTimeout }); i >= 0 {
		return e.errBehind(open[i].in)
	}
	if e.waitFor(ctx, time.Until(deadline), passed) {
		return err
	}
	return e.errBehind(open[0].in)
}

// holds reports whether the steps that have arrived show a scope as the host had it.
func (r *Reading) holds(c check) bool {
	t, listed := &r.timelines[c.in.number], r.stamps[c]
	if !t.live || t.through >= c.revision || listed == nil {
		return t.live && t.through >= c.revision
	}
	return c.matches(t.at(c.revision), t.through, listed.Items)
}

func (r *Reading) mayList(c check) bool {
	return !c.byProof && c.in.Metadata != nil && r.engine.stampReaders.Load() < maxStampReaders && !c.exceeds(r.timelines[c.in.number].at(c.revision), r.budget)
}

// listAll lists the stamps for each small check that has none yet.
func (r *Reading) listAll(ctx context.Context, checks []check, deadline time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	calls, ctx := errgroup.WithContext(ctx)
	checks = slices.DeleteFunc(slices.Clone(checks), func(c check) bool {
		_, asked := r.stamps[c]
		return asked || !r.mayList(c)
	})
	parts := make([]*metadata.Page, len(checks))
	for i, c := range checks {
		calls.Go(func() (err error) {
			parts[i], _, err = r.list(ctx, c)
			return err
		})
	}
	if err := calls.Wait(); err != nil {
		return err
	}
	for i, c := range checks {
		r.stamps[c] = parts[i]
	}
	return nil
}

// stampQuery is a list of metadata.
type stampQuery struct {
	in *input
	metadata.Query
}

func readStamps(ctx context.Context, q stampQuery) (metadata.Page, error) {
	return q.in.Metadata.Read(ctx, q.Query, false)
}

// list returns the stamps of a check, and their revision. A check at revision zero gets the current stamps. The page
// is nil if the scope turns out to be large, or if the host no longer has the revision.
func (r *Reading) list(ctx context.Context, c check) (_ *metadata.Page, revision int64, _ error) {
	e := r.engine
	e.stampReaders.Add(1)
	defer e.stampReaders.Add(-1)
	query := metadata.Query{Range: c.Range, Revision: c.revision, Limit: int64(r.budget)}
	if c.byLabel != nil {
		query.Labels = *c.byLabel.Label + "=" + c.value
	}
	part, err := e.stampReads.Do(ctx, stampQuery{c.in, query})
	switch {
	case errors.Is(err, storage.ErrFutureRevision):
		return nil, 0, e.doubt()
	case errors.Is(err, storage.ErrCompacted) && c.revision > 0:
		return nil, c.revision, nil
	case err != nil || part.Continue != "":
		return nil, part.Revision, e.blame(c.in, err)
	}
	return &part, part.Revision, nil
}
