package join

// This file ends the watches of users whose access has changed, and refuses their older revisions.

import (
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/freshet-io/freshet/view/internal/memstore"
)

// An author names those whose access has changed by these.
var everyone = dependency{namespace: "everyone"}

func userNamed(name string) dependency  { return dependency{namespace: "user", name: name} }
func groupNamed(name string) dependency { return dependency{namespace: "group", name: name} }

// Tracker knows when each dependency of access last changed. It is safe for concurrent use.
//
// Each change gets a revision of its own, so the revision that a client has tells whether its objects are from before.
// A dependency that a user's access does not read now needs no check: if all that it reads is unchanged, so is what it reads.
type Tracker struct {
	store *memstore.Store

	mu        sync.Mutex
	changedAt map[dependency]int64
	// changes is in order. It ends the entries of changedAt that no valid revision is older than.
	changes []change
	watches map[dependency]sets.Set[*Grant]
}

type change struct {
	revision     int64
	dependencies []dependency
}

func newTracker(store *memstore.Store) *Tracker {
	return &Tracker{store: store, changedAt: map[dependency]int64{}, watches: map[dependency]sets.Set[*Grant]{}}
}

// UsersChanged is for an author's word. So are GroupsChanged and AllChanged.
func (t *Tracker) UsersChanged(names []string) { t.changed(each(names, userNamed)) }

// GroupsChanged concerns the users who are in one of the groups.
func (t *Tracker) GroupsChanged(names []string) { t.changed(each(names, groupNamed)) }

// AllChanged concerns every user whom the author's function is asked about.
func (t *Tracker) AllChanged() { t.changed([]dependency{everyone}) }

func each(names []string, named func(string) dependency) (all []dependency) {
	for _, name := range names {
		all = append(all, named(name))
	}
	return all
}

func (t *Tracker) changed(dependencies []dependency) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// The watches end before the revision exists, so none can pass it.
	for _, d := range dependencies {
		for g := range t.watches[d] {
			t.unwatch(g)
			close(g.revoked)
		}
	}
	revision := t.store.Advance()
	for _, d := range dependencies {
		t.changedAt[d] = revision
	}
	t.changes = append(t.changes, change{revision, dependencies})
	for oldest := t.store.Oldest(); len(t.changes) > 0 && t.changes[0].revision <= oldest; t.changes = t.changes[1:] {
		for _, d := range t.changes[0].dependencies {
			if t.changedAt[d] <= oldest {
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
	// since is a revision from before anything was read.
	since   int64
	revoked chan struct{}
}

// Grant records what decide reads. It fails if that has been away for too long.
func (e *Engine) Grant(who user.Info, decide func(*Lookup) error) (*Grant, error) {
	g := &Grant{tracker: e.Access, since: e.Store.Revision(), revoked: make(chan struct{})}
	lookup := &Lookup{engine: e, forAccess: true}
	err := decide(lookup)
	read := lookup.end()
	if lookup.err != nil {
		return nil, apierrors.NewInternalError(lookup.err)
	}
	g.read = append(slices.Clone(read), everyone)
	for _, d := range read {
		if err := e.checkAge(e.inputs[d.source]); err != nil {
			return nil, err
		}
		g.read = append(g.read, dependency{source: d.source})
	}
	if who != nil {
		g.read = append(append(g.read, userNamed(who.GetName())), each(who.GetGroups(), groupNamed)...)
	}
	return g, err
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
	return !slices.ContainsFunc(g.read, func(d dependency) bool { return g.tracker.changedAt[d] > revision })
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
