package cache

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/cache/catchup"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/cache/replica"
	"github.com/freshet-io/freshet/storage"
)

const (
	// openAttempts bounds how often in a row a source may move on while its feed is being opened.
	openAttempts = 5
	// backlogBytes bounds the stored size of the changes that are read during a fill.
	// Later changes wait in the source, as they would for a feed opened afterwards.
	backlogBytes = 16 << 20
	// backlogPerChange is the memory of a change, apart from its value.
	backlogPerChange = 256
	// fillLogEvery is how often a long fill logs its progress.
	fillLogEvery = 10 * time.Second
)

// fill starts an epoch, publishes its first snapshot and returns its writer.
//
// The feed is opened first, because a feed from the current revision has nothing to catch up on.
// It is read during the fill, so no compaction can overtake it, however long the objects take.
func (c *Cache) fill(ctx context.Context, number int) (*writer, error) {
	c.fillCount.Store(0)
	defer c.logFill()()
	e := &epoch{number: number}
	e.ctx, e.end = context.WithCancelCause(ctx)
	feed, opened, err := c.openFeedFromNow(e.ctx)
	if err != nil {
		e.end(err)
		return nil, err
	}
	stopGathering := gather(feed)
	tree := index.NewBuilder()
	revision, err := c.Source.Snapshot(e.ctx, c.Root, 0, func(item storage.Item) error {
		c.fillCount.Add(1)
		tree.Set(item.Key, index.NewEntry(item, c.GetAttrs, c.Objects))
		return nil
	})
	backlog := stopGathering()
	if err == nil && revision < opened {
		err = errors.New("the source went back while the cache was filling")
	}
	if err != nil {
		e.end(err)
		feed.Close()
		return nil, err
	}

	for _, attribute := range c.declared {
		tree.Add(index.Build(&tree.State, attribute, time.Now()))
	}
	w := &writer{Cache: c, epoch: e, stuck: make(chan storage.Feed), feed: feed}
	w.replica = replica.New(tree, revision, c.Memory.History(c.HistoryBytes, c.HistoryEvents), c.GetAttrs, c.Objects)
	c.Objects.Resume()
	e.log, e.filledAt = w.replica.Log, time.Now()
	e.catchUp = &catchup.Reader{Context: e.ctx, Source: c.Source, Root: c.Root, Log: e.log, NewEntry: c.Origin.Entry, Metrics: c.Metrics, Running: c.running}
	if number > 0 {
		e.oldestStart = revision
	}
	w.apply(nil)
	w.apply(backlog)
	return w, nil
}

// logFill logs a fill's progress until stop is called.
func (c *Cache) logFill() (stop func()) {
	began := time.Now()
	logger := group.New()
	logger.Go(func(ctx context.Context) {
		for group.Sleep(ctx, fillLogEvery) {
			klog.InfoS("The cache is still filling", "resource", c.Metrics.Resource, "objects", c.fillCount.Load(), "elapsed", time.Since(began).Round(time.Second))
		}
	})
	return logger.Close
}

func (c *Cache) openFeed(ctx context.Context, after int64) (storage.Feed, error) {
	return c.Source.Follow(ctx, c.Root, storage.FeedOptions{After: after, ExpectProgressRequests: true})
}

// openFeedFromNow also returns the revision that the feed starts after.
func (c *Cache) openFeedFromNow(ctx context.Context) (storage.Feed, int64, error) {
	for attempt := 1; ; attempt++ {
		current, err := c.Origin.askRevision(ctx)
		if err != nil {
			return nil, 0, err
		}
		feed, err := c.openFeed(ctx, current)
		// A source that keeps no history refuses if it has changed between the two calls.
		if !errors.Is(err, storage.ErrCompacted) || attempt == openAttempts {
			return feed, current, err
		}
	}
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

// gather reads up to backlogBytes of a feed in the background. stop ends the reading, and returns the revisions.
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
