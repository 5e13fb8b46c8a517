package cache

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/cache/replica"
)

const (
	// maxIndexes bounds the indexes that are built on demand. Declared indexes do not count.
	maxIndexes = 8
	// indexLifetime is how long an on-demand index is kept without use.
	indexLifetime = 10 * time.Minute
	// maxCandidates bounds the attributes whose gain is tracked.
	maxCandidates = 64
	// Each tick multiplies a gain by gainKept, which halves the gain in about a minute.
	gainKept = 0.988
)

// indexRequest says how many entries a read would not have examined, with an index on the attribute.
type indexRequest struct {
	attribute index.Attribute
	spared    int
}

// RequestIndexes asks for the indexes that a query has lacked in its run. It never blocks: if a request is dropped, a later query repeats it.
func (c *Cache) RequestIndexes(query *index.Query) {
	for _, attribute := range query.Wanted {
		select {
		case c.indexRequests <- &indexRequest{attribute, query.Passed}:
		default:
		}
	}
}

// indexer builds the indexes that gain most, up to maxIndexes. It has one
// goroutine, and does not hold up the writer while it builds.
//
// Invariant: gains has each on-demand index of the newest snapshot.
type indexer struct {
	*writer
	gains map[index.Attribute]*gain
}

// gain is what an index on an attribute is worth: the number of entries that reads need not examine.
type gain struct {
	// recent fades with each tick.
	recent float64
	// perUse is the number of entries that the index would have saved the last read without it.
	perUse int
}

func (x *indexer) run(ctx context.Context) {
	x.gains = map[index.Attribute]*gain{}
	next := time.NewTimer(untilTick())
	defer next.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case wanted := <-x.indexRequests:
			x.consider(*wanted)
		case <-next.C:
			x.age()
			next.Reset(untilTick())
		}
	}
}

// built returns the on-demand indexes, with their uses so far added to their gains.
func (x *indexer) built() (built []*index.Index) {
	for _, one := range x.Current().State.Indexes() {
		if slices.Contains(x.declared, one.Attribute) {
			continue
		}
		g := x.gains[one.Attribute]
		g.recent += float64(one.TakeUses()) * float64(g.perUse)
		built = append(built, one)
	}
	return built
}

func (x *indexer) consider(wanted indexRequest) {
	s := x.Current()
	if s.State.Index(wanted.attribute) != nil {
		return
	}
	gained := x.note(wanted, s.State)
	if built := x.built(); len(built) == maxIndexes {
		weakest := slices.MinFunc(built, func(a, b *index.Index) int { return x.compareGains(a.Attribute, b.Attribute) })
		// The margin pays for the build, and keeps two attributes from replacing each other again and again.
		if gained < 2*x.gains[weakest.Attribute].recent+float64(s.State.Len()) {
			return
		}
		x.edit(func(r *replica.Replica) { r.DropIndex(weakest.Attribute) })
	}
	state := s.State
	x.edit(func(r *replica.Replica) { state = r.BeginIndex() })
	built := x.BuildIndex(state, wanted.attribute, time.Now())
	x.edit(func(r *replica.Replica) { r.AddIndex(built) })
}

// note adds a request to its attribute's gain, and returns the new gain.
func (x *indexer) note(wanted indexRequest, state *index.State) float64 {
	g := x.gains[wanted.attribute]
	if g == nil {
		x.makeRoom(state)
		g = &gain{}
		x.gains[wanted.attribute] = g
	}
	g.perUse = wanted.spared
	g.recent += float64(wanted.spared)
	return g.recent
}

// makeRoom forgets the weakest attribute that has no index, if there are too many.
func (x *indexer) makeRoom(state *index.State) {
	if len(x.gains) < maxCandidates {
		return
	}
	candidates := slices.DeleteFunc(slices.Collect(maps.Keys(x.gains)), func(a index.Attribute) bool { return state.Index(a) != nil })
	delete(x.gains, slices.MinFunc(candidates, x.compareGains))
}

func (x *indexer) compareGains(a, b index.Attribute) int {
	return cmp.Compare(x.gains[a].recent, x.gains[b].recent)
}

// age lets the gains fade, and drops the indexes that have gone unused.
func (x *indexer) age() {
	for _, one := range x.built() {
		if time.Since(one.LastUsed()) > indexLifetime {
			x.edit(func(r *replica.Replica) { r.DropIndex(one.Attribute) })
		}
	}
	for _, g := range x.gains {
		g.recent *= gainKept
	}
}
