package engine

import (
	"context"
	"slices"
	"time"

	"github.com/freshet-io/freshet/internal/engine/index"
)

const (
	maxIndexes = 8
	// An index goes after indexLifetime without use, or after indexGrace if its
	// place is wanted.
	indexLifetime = 10 * time.Minute
	indexGrace    = time.Minute
)

// wishes carries the indexes that readers have missed to the indexer.
type wishes chan index.Attribute

func newWishes() wishes { return make(wishes, maxIndexes) }

// add never blocks. A wish that is dropped will be made again.
func (w wishes) add(attributes []index.Attribute) {
	for _, attribute := range attributes {
		select {
		case w <- attribute:
		default:
		}
	}
}

// indexer builds and drops indexes, off the writer's path. It has one goroutine.
type indexer struct {
	shelf  *shelf
	editor editor
	wishes wishes
}

func (x *indexer) run(ctx context.Context) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case attribute := <-x.wishes:
			x.build(ctx, attribute)
		case <-ticker.C:
			x.dropOneUnusedFor(ctx, indexLifetime)
		}
	}
}

func (x *indexer) build(ctx context.Context, attribute index.Attribute) {
	ed := x.shelf.load()
	if ed.state.Index(attribute) != nil {
		return
	}
	if len(ed.state.Indexes()) == maxIndexes {
		dropped := x.dropOneUnusedFor(ctx, indexGrace)
		if !dropped {
			return
		}
	}
	built := index.Build(ed.state, attribute, time.Now())
	x.editor.edit(ctx, func(c *core) { c.adopt(built, ed.revision, ed.healings) })
}

// dropOneUnusedFor drops the index that has gone unused the longest, if that is long enough.
func (x *indexer) dropOneUnusedFor(ctx context.Context, unused time.Duration) (dropped bool) {
	indexes := x.shelf.load().state.Indexes()
	if len(indexes) == 0 {
		return false
	}
	oldest := slices.MinFunc(indexes, func(a, b *index.Index) int { return a.LastUsed().Compare(b.LastUsed()) })
	if time.Since(oldest.LastUsed()) <= unused {
		return false
	}
	x.editor.edit(ctx, func(c *core) { c.drop(oldest.Attribute) })
	return true
}
