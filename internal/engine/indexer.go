package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/freshet-io/freshet/internal/engine/index"
)

const (
	// maxIndexes bounds those that are built on demand. Declared ones do not count.
	maxIndexes = 8
	// indexLifetime is how long one of them is kept without use.
	indexLifetime = 10 * time.Minute
	// maxCandidates bounds the attributes whose gain is tracked.
	maxCandidates = 64
	// gainKept is the part of a gain that counts a tick later. That halves it in about a minute.
	gainKept = 0.988
)

// wish says that an index would have spared a read so many entries.
type wish struct {
	attribute index.Attribute
	spared    int
}

// wishes carries them from the readers to the indexer.
type wishes chan wish

func newWishes() wishes { return make(wishes, maxCandidates) }

// add never blocks. A wish that is dropped will be made again.
func (w wishes) add(query *index.Query) {
	for _, attribute := range query.Wanted {
		select {
		case w <- wish{attribute, query.Passed}:
		default:
		}
	}
}

// indexer gives the places for indexes to the attributes that gain most by one.
// It builds them off the writer's path, and has one goroutine.
//
// Invariant: gains has each on-demand index of the newest edition.
type indexer struct {
	shelf    *shelf
	editor   editor
	wishes   wishes
	declared []index.Attribute

	gains map[index.Attribute]*gain
}

// gain is what an index on an attribute is worth, in entries that reads are spared.
type gain struct {
	// recent fades with each tick.
	recent float64
	// perUse is what the last read without the index would have been spared.
	perUse int
}

func (x *indexer) run(ctx context.Context) {
	x.gains = map[index.Attribute]*gain{}
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case w := <-x.wishes:
			x.consider(ctx, w)
		case <-ticker.C:
			x.age(ctx)
		}
	}
}

// built returns the on-demand indexes, with their uses so far added to their gains.
func (x *indexer) built() (built []*index.Index) {
	for _, one := range x.shelf.load().state.Indexes() {
		if slices.Contains(x.declared, one.Attribute) {
			continue
		}
		g := x.gains[one.Attribute]
		g.recent += float64(one.TakeUses()) * float64(g.perUse)
		built = append(built, one)
	}
	return built
}

func (x *indexer) consider(ctx context.Context, w wish) {
	ed := x.shelf.load()
	if ed.state.Index(w.attribute) != nil {
		return
	}
	wanted := x.note(w, ed.state)
	if built := x.built(); len(built) == maxIndexes {
		weakest := slices.MinFunc(built, func(a, b *index.Index) int { return x.compare(a.Attribute, b.Attribute) })
		// The margin pays for the build, and keeps two rivals from taking turns.
		if wanted < 2*x.gains[weakest.Attribute].recent+float64(ed.state.Len()) {
			return
		}
		x.editor.edit(ctx, func(c *core) { c.drop(weakest.Attribute) })
	}
	built := index.Build(ed.state, w.attribute, time.Now())
	x.editor.edit(ctx, func(c *core) { c.adopt(built, ed.revision, ed.healings) })
}

// note adds a wish to its attribute's gain, and returns that.
func (x *indexer) note(w wish, state *index.State) float64 {
	g := x.gains[w.attribute]
	if g == nil {
		x.makeRoom(state)
		g = &gain{}
		x.gains[w.attribute] = g
	}
	g.perUse = w.spared
	g.recent += float64(w.spared)
	return g.recent
}

// makeRoom forgets the weakest attribute that has no index, if there are too many.
func (x *indexer) makeRoom(state *index.State) {
	if len(x.gains) < maxCandidates {
		return
	}
	candidates := slices.DeleteFunc(slices.Collect(maps.Keys(x.gains)), func(a index.Attribute) bool { return state.Index(a) != nil })
	delete(x.gains, slices.MinFunc(candidates, x.compare))
}

func (x *indexer) compare(a, b index.Attribute) int {
	return cmp.Compare(x.gains[a].recent, x.gains[b].recent)
}

// age lets the gains fade, and drops the indexes that have gone unused.
func (x *indexer) age(ctx context.Context) {
	for _, one := range x.built() {
		if time.Since(one.LastUsed()) > indexLifetime {
			x.editor.edit(ctx, func(c *core) { c.drop(one.Attribute) })
		}
	}
	for _, g := range x.gains {
		g.recent *= gainKept
	}
}
