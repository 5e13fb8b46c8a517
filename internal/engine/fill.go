package engine

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/storage"
)

const (
	// openAttempts bounds how often in a row a source may move on while its feed is being opened.
	openAttempts = 5
	// backlogBytes bounds the stored size of the changes that are read during a fill.
	// Past it they wait in the source, as they would for a feed opened afterwards.
	backlogBytes = 16 << 20
	// backlogPerChange is what a change takes beside its value.
	backlogPerChange = 256
)

// fill starts an era, publishes its first edition and returns its writer.
//
// The feed is opened first. A feed from the current revision is in step at once
// and, as long as it is read, no compaction can overtake it during the snapshot.
func (e *Engine) fill(ctx context.Context, rebuilding bool) (_ *writer, err error) {
	era := &era{}
	era.ctx, era.end = context.WithCancelCause(ctx)
	var feed storage.Feed
	defer func() {
		if err == nil {
			return
		}
		era.end(err)
		if feed != nil {
			feed.Close()
		}
	}()

	var objects atomic.Int64
	defer reportFill(e.resource.name, &objects)()
	counted := func(item storage.Item) *index.Entry {
		objects.Add(1)
		return e.resource.entry(item)
	}

	feed, opened, err := e.resource.followFromNow(era.ctx)
	if err != nil {
		return nil, err
	}
	stopGathering := gather(feed)
	tree, revision, err := e.resource.snapshot(era.ctx, scopeAt{Range: e.resource.root}, counted)
	backlog := stopGathering()
	if err != nil {
		return nil, err
	}
	if revision < opened {
		return nil, errors.New("the source went back while the cache was filling")
	}

	for _, attribute := range e.declared {
		tree.Add(index.Build(&tree.State, attribute, time.Now()))
	}
	core := newCore(tree, revision, e.config.Memory.History(e.config.HistoryBytes), e.resource)
	core.log.Limit(e.config.HistoryEvents)
	e.resource.pool.Resume()
	era.log = core.log
	era.catchUp = &catchUp{resource: e.resource, ctx: era.ctx, log: era.log, running: e.running}
	if rebuilding {
		era.barrier = revision
	}
	w := &writer{resource: e.resource, era: era, core: core, shelf: e.shelf, editor: newEditor(), feed: feed}
	if err := w.apply(backlog); err != nil {
		core.close()
		return nil, err
	}
	return w, nil
}

// follow opens the cache's own feed.
func (r *resource) follow(ctx context.Context, after int64) (storage.Feed, error) {
	return r.source.Follow(ctx, r.root, storage.FeedOptions{After: after, ExpectProgressRequests: true})
}

// followFromNow also returns the revision that the feed starts after.
func (r *resource) followFromNow(ctx context.Context) (storage.Feed, int64, error) {
	for attempt := 1; ; attempt++ {
		current, err := r.source.GetCurrentResourceVersion(ctx)
		if err != nil {
			return nil, 0, err
		}
		feed, err := r.follow(ctx, int64(current))
		// A source that keeps no history refuses if it has changed between the two calls.
		if !errors.Is(err, storage.ErrCompacted) || attempt == openAttempts {
			return feed, int64(current), err
		}
	}
}

// snapshot reads a range, and returns its revision too.
func (r *resource) snapshot(ctx context.Context, scope scopeAt, entry func(storage.Item) *index.Entry) (*index.Builder, int64, error) {
	tree := index.NewBuilder()
	revision, err := r.source.Snapshot(ctx, scope.Range, scope.revision, func(item storage.Item) error {
		tree.Set(item.Key, entry(item))
		return nil
	})
	return tree, revision, err
}

func storedSize(revisions []storage.Revision) (bytes int) {
	for _, revision := range revisions {
		bytes += backlogPerChange
		for _, change := range revision.Changes {
			bytes += backlogPerChange
			if change.Item != nil {
				bytes += change.Item.Size
			}
		}
	}
	return bytes
}

// gather reads a feed, up to backlogBytes, until stop is called, which returns what was read.
func gather(feed storage.Feed) (stop func() []storage.Revision) {
	result := make(chan []storage.Revision)
	go func() {
		var all []storage.Revision
		bytes := 0
		from := feed.Revisions()
		for {
			select {
			case revisions, open := <-from:
				all = append(all, revisions...)
				bytes += storedSize(revisions)
				if !open || bytes >= backlogBytes {
					from = nil
				}
			case result <- all:
				return
			}
		}
	}()
	return func() []storage.Revision { return <-result }
}
