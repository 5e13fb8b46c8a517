package join

// This file ends the watches of users whose access has changed, and refuses their older revisions.

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/freshet-io/freshet/view/internal/memstore"
)

// These dependencies stand for the users and groups that an author names in view.AccessChanges.
var everyone = dependency{namespace: "everyone"}

func userNamed(name string) dependency  { return dependency{namespace: "user", name: name} }
func groupNamed(name string) dependency { return dependency{namespace: "group", name: name} }

// accessMemory is how long a change is remembered. It must be longer than the cache's history.
const accessMemory = 5 * time.Minute

// Tracker knows when each dependency of access last changed. It is safe for concurrent use.
//
// Each change has a revision, so a client's revision tells whether the client read its objects before the change. It
// is enough to check the dependencies that a user's access reads now: if none has changed, the access read the same
// ones before.
//
// Invariant: changedAt has every change after horizon.
type Tracker struct {
	store *memstore.Store

	mu        sync.Mutex
	changedAt map[dependency]int64
	horizon   int64
	// changes has the oldest change first. It tells when an entry of changedAt expires.
	changes []change
	watches map[dependency]sets.Set[*Grant]
}

type change struct {
	revision     int64
	at           time.Time
	dependencies []dependency
}

func newTracker(store *memstore.Store) *Tracker {
	return &Tracker{store: store, changedAt: map[dependency]int64{}, watches: map[dependency]sets.Set[*Grant]{}}
}

// UsersChanged records that the access of these users has changed.
func (t *Tracker) UsersChanged(names []string) { t.changed(each(names, userNamed)) }

// GroupsChanged records that the access of every member of these groups has changed.
func (t *Tracker) GroupsChanged(names []string) { t.changed(each(names, groupNamed)) }

// AllChanged records that the access of every user outside the control plane has changed.
func (t *Tracker) AllChanged() { t.changed([]dependency{everyone}) }

func each(names []string, named func(string) dependency) (all []dependency) {
	for _, name := range names {
		all = append(all, named(name))
	}
	return all
}

// changed records a change in a view with its own revisions. It ends the watches before it issues the change's
// revision, so that no watch gets past that revision.
func (t *Tracker) changed(dependencies []dependency) {
	if len(dependencies) == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.revoke(dependencies, math.MaxInt64)
	t.remember(dependencies, t.store.Advance())
}

// changedOnHost records a change at a revision of the host. Call it before the store gets that revision.
func (t *Tracker) changedOnHost(dependencies []dependency, revision int64) {
	if len(dependencies) == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.revoke(dependencies, revision)
	t.remember(dependencies, revision)
}

// restart ends all watches, and begins another history.
func (t *Tracker) restart(revision int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.revoke([]dependency{everyone}, math.MaxInt64)
	t.changedAt, t.changes, t.horizon = map[dependency]int64{}, nil, revision
}

// revoke ends the watches that depend on a change. It spares a watch that began past the frontier and has seen the
// change.
func (t *Tracker) revoke(dependencies []dependency, revision int64) {
	for _, d := range dependencies {
		for g := range t.watches[d] {
			if g.since < revision {
				t.unwatch(g)
				close(g.revoked)
			}
		}
	}
}

func (t *Tracker) remember(dependencies []dependency, revision int64) {
	for _, d := range dependencies {
		t.changedAt[d] = revision
	}
	t.changes = append(t.changes, change{revision, time.Now(), dependencies})
	for ; time.Since(t.changes[0].at) > accessMemory; t.changes = t.changes[1:] {
		t.horizon = t.changes[0].revision
		for _, d := range t.changes[0].dependencies {
			if t.changedAt[d] <= t.horizon {
				delete(t.changedAt, d)
			}
		}
		t.changes[0] = change{}
	}
}

// Grant is the access of one request.
type Grant struct {
	tracker *Tracker
	read    []dependency
	// since is the revision up to which the decision has seen every change of access.
	since   int64
	revoked chan struct{}
}

// Question is how a request's access is decided. Decide may be called again, and its last answer counts.
type Question struct {
	Who    user.Info
	Decide func(*Lookup) error
}

// Grant decides a request's access from the steps that have arrived. It is for a view with its own revisions.
func (e *Engine) Grant(ctx context.Context, q *Question) (*Grant, error) {
	if q != nil {
		e.awaitAccess(ctx)
	}
	since := e.Store.Revision()
	now, err := e.current()
	if err != nil {
		return nil, err
	}
	g, _, err := e.ask(q, now.sources, since)
	return g, err
}

// ask decides a request's access, and also returns the look-ups that were made. It fails if a source that was read has
// been away for too long. A nil question gives a nil grant.
func (e *Engine) ask(q *Question, in sources, since int64) (_ *Grant, read []dependency, _ error) {
	if q == nil {
		return nil, nil, nil
	}
	g := &Grant{tracker: e.Access, since: since, revoked: make(chan struct{})}
	lookup := &Lookup{engine: e, sources: in, forAccess: true}
	err := q.Decide(lookup)
	read = lookup.end()
	if lookup.err != nil {
		return nil, read, apierrors.NewInternalError(lookup.err)
	}
	g.read = append(slices.Clone(read), everyone)
	for _, d := range read {
		if err := e.checkAge(e.inputOf[d.source]); err != nil {
			return nil, nil, err
		}
		g.read = append(g.read, dependency{source: d.source})
	}
	if q.Who != nil {
		g.read = append(append(g.read, userNamed(q.Who.GetName())), each(q.Who.GetGroups(), groupNamed)...)
	}
	return g, read, err
}

// ErrAccessChanged is the answer to a watch or a page from before a change of access.
func ErrAccessChanged() *apierrors.StatusError {
	return apierrors.NewResourceExpired("too old resource version: what you may see has changed since")
}

// Holds reports whether the access is still what was decided. A nil grant never changes.
func (g *Grant) Holds() bool { return g == nil || g.HeldAt(g.since) }

// HeldAt reports whether the access has been the same since a revision.
func (g *Grant) HeldAt(revision int64) bool {
	if g == nil {
		return true
	}
	g.tracker.mu.Lock()
	defer g.tracker.mu.Unlock()
	return revision >= g.tracker.horizon && !slices.ContainsFunc(g.read, func(d dependency) bool { return g.tracker.changedAt[d] > revision })
}

// Watch returns a channel that is closed at the next change, until stop is called. Check Holds afterwards.
func (g *Grant) Watch() (revoked <-chan struct{}, stop func()) {
	if g == nil {
		return nil, func() {}
	}
	t := g.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, d := range g.read {
		if t.watches[d] == nil {
			t.watches[d] = sets.New[*Grant]()
		}
		t.watches[d].Insert(g)
	}
	return g.revoked, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.unwatch(g)
	}
}

func (t *Tracker) unwatch(g *Grant) {
	for _, d := range g.read {
		if t.watches[d].Delete(g).Len() == 0 {
			delete(t.watches, d)
		}
	}
}
