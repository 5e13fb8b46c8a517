package collector

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 20, "how many seeds to run")
)

// A new fleet for so many seeds keeps a long run's memory flat.
const seedsPerFleet = 50

func TestAViewIsCollectedAsAStoredResourceIs(t *testing.T) {
	for first, end := *firstSeed, *firstSeed+*seeds; first < end; first += seedsPerFleet {
		t.Run(fmt.Sprint("from ", first), func(t *testing.T) {
			f := startFleet(t)
			for seed := first; seed < min(first+seedsPerFleet, end); seed++ {
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
					t.Parallel()
					runHistory(t, f, seed)
				})
			}
		})
	}
}

// history makes the same steps in two worlds.
type history struct {
	t          *testing.T
	random     *rand.Rand
	setup      setup
	twin, view *world
	// state is the twin's, between two steps.
	state state
	// sides has where each thing lives, and links where each reference was made, by dependent and owner.
	sides map[string]side
	links map[[2]string]placedLink
	// waiting has the objects with a finalizer.
	waiting sets.Set[string]
	created int
}

type placedLink struct {
	link
	side side
}

func runHistory(t *testing.T, f fleet, seed uint64) {
	h := &history{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), state: state{},
		sides: map[string]side{}, links: map[[2]string]placedLink{}, waiting: sets.New[string](),
	}
	h.chooseSetup(seed)
	t.Logf("%+v", h.setup)
	h.twin, h.view = f.startTwin(t), f.startView(t, h.setup)
	// Each round adds some objects, deletes one, and compares.
	for _, round := range h.random.Perm(len(plans)) {
		for range 5 {
			h.grow()
		}
		h.deleteOne(plans[round])
	}
	// A new collector judges every object again.
	h.step("restart the collectors", (*world).stopCollectors, (*world).startCollectors, (*world).awaitCollectors)
	h.compare()
}

func (h *history) oneIn(n int) bool { return h.random.IntN(n) == 0 }

func pick[T any](h *history, from ...T) T { return from[h.random.IntN(len(from))] }

func (h *history) chooseSetup(seed uint64) {
	places := []place{sameCluster, otherCluster, undeclared, otherNamespace}
	h.setup = setup{
		Source: places[seed%uint64(len(places))], Collector: pick(h, "", "", "janitor", stranger),
		MakesUIDs: h.oneIn(2), CopiesOwners: h.oneIn(2), DeclaresUIDs: h.oneIn(2), DeclaresCollectors: h.oneIn(2),
		Joined: h.oneIn(4), SkipsBad: h.oneIn(3), HidesDeleting: h.oneIn(4),
	}
	// A view that hides anything must be told who its collector is.
	h.setup.Restricted = h.setup.Collector != stranger && h.oneIn(2)
}

// step logs what it does, which a failure prints.
func (h *history) step(what string, actions ...func(*world)) {
	h.t.Helper()
	h.t.Log(what)
	for _, action := range actions {
		action(h.twin)
		action(h.view)
	}
}

func (h *history) compare() {
	h.t.Helper()
	h.state = h.twin.settle()
	h.view.await(h.state)
}

func (h *history) names(chosen func(name string) bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(h.state)), func(name string) bool { return !chosen(name) })
}

func (h *history) dependents(owner string) []string {
	return h.names(func(name string) bool { return slices.Contains(h.state[name].Owners, owner) })
}

// lineage has an object and all that is above it.
func (h *history) lineage(name string) sets.Set[string] {
	all := sets.New(name)
	for _, owner := range h.state[name].Owners {
		all = all.Union(h.lineage(owner))
	}
	return all
}

// sideOf returns one from which an object can be reached.
func (h *history) sideOf(name string) side {
	if isGadget(name) {
		return pick(h, served, source)
	}
	return h.sides[name]
}

// grow creates an object, or gives another owner to one that has no dependents, so that no cycle arises.
func (h *history) grow() {
	leaves := h.names(func(name string) bool { return len(h.dependents(name)) == 0 && len(h.state[name].Owners) == 1 })
	if len(leaves) > 0 && h.oneIn(3) {
		h.adopt(pick(h, leaves...))
		return
	}
	name, at := h.newName(pick(h, gadgetPrefix, thingPrefix)), pick(h, served, served, source)
	var owners []link
	for range pick(h, 0, 1, 1, 1, 2) {
		if owner, found := h.chooseOwner(name, at); found {
			owners = append(owners, owner)
		}
	}
	h.create(name, at, owners...)
}

func (h *history) newName(prefix string) string {
	h.created++
	return fmt.Sprint(prefix, h.created)
}

func (h *history) create(name string, at side, owners ...link) {
	var finalizers []string
	if h.oneIn(2) {
		finalizers = []string{finalizer}
		h.waiting.Insert(name)
	}
	h.sides[name], h.state[name] = at, entry{Owners: h.state[name].Owners}
	h.step(fmt.Sprint("create the ", at, " ", name, " ", owners, finalizers), func(w *world) { w.create(name, at, finalizers, owners...) })
}

func (h *history) recordLink(name string, at side, owner link) link {
	h.state[name] = entry{Owners: append(h.state[name].Owners, owner.Owner)}
	h.links[[2]string{name, owner.Owner}] = placedLink{owner, at}
	return owner
}

func (h *history) adopt(name string) {
	at := h.sideOf(name)
	if isGadget(name) && !h.oneIn(4) {
		at = 1 - h.links[[2]string{name, h.state[name].Owners[0]}].side
	}
	owner, found := h.chooseOwner(name, at)
	if !found {
		return
	}
	h.step(fmt.Sprint("give the ", at, " ", name, " ", owner), func(w *world) { w.adopt(name, at, owner) })
}

// chooseOwner records its choice. Owners on two sides never go in one deletion: two collectors may then each leave the object to the other.
func (h *history) chooseOwner(name string, at side) (link, bool) {
	owners, opposite := h.state[name].Owners, sets.New[string]()
	for _, owner := range owners {
		if h.links[[2]string{name, owner}].side != at && h.setup.Source != sameCluster {
			opposite = opposite.Union(h.lineage(owner))
		}
	}
	candidates := h.names(func(owner string) bool {
		reachable := isGadget(owner) || h.sides[owner] == at
		return reachable && owner != name && !slices.Contains(owners, owner) && !opposite.HasAny(h.lineage(owner).UnsortedList()...)
	})
	if len(candidates) == 0 {
		return link{}, false
	}
	return h.recordLink(name, at, link{Owner: pick(h, candidates...), Blocks: !h.oneIn(4)}), true
}
