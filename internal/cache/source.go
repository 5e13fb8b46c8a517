package cache

import (
	"context"
	"errors"
	"time"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/cache/eventlog"
	"github.com/freshet-io/freshet/storage"
)

// AsSource presents a cache's snapshots and subscriptions as the source of another cache.
// Only what the history no longer has is read from the first cache's own source.
func AsSource(c *Cache) storage.Source { return cacheSource{c.Source, c} }

type cacheSource struct {
	storage.Source
	cache *Cache
}

// await returns the first snapshot that meets a condition.
func (c cacheSource) await(ctx context.Context, condition func(*Snapshot) bool) (*Snapshot, error) {
	for {
		s := c.cache.Current()
		if condition(s) {
			return s, nil
		}
		select {
		case <-s.stale:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// GetCurrentResourceVersion goes through the cache, so that the cache notices a restore before its follower does.
func (c cacheSource) GetCurrentResourceVersion(ctx context.Context) (uint64, error) {
	if _, err := c.await(ctx, (*Snapshot).Filled); err != nil {
		return 0, err
	}
	revision, err := c.cache.Origin.revisionWithin(ctx, revisionTimeout)
	return uint64(revision), err
}

func (c cacheSource) Snapshot(ctx context.Context, r storage.Range, revision int64, visit func(storage.Item) error) (int64, error) {
	// A follower asks for a revision ahead of the cache only after it has waited for the revision itself. So verify at once.
	if revision > c.cache.Current().furthest().Revision && c.cache.Capability().State == feature.Supported {
		_, _ = c.cache.verifications.Do(ctx, time.Now().Add(verifyWait))
	}
	s, err := c.cache.Snapshot(ctx, Freshness{Latest: revision == 0, Revision: revision})
	if err != nil || !s.Live() {
		return c.Source.Snapshot(ctx, r, revision, visit)
	}
	state := s.State
	if revision == 0 {
		revision = s.Revision
	} else if state = s.StateAt(revision); state == nil {
		return c.Source.Snapshot(ctx, r, revision, visit)
	}
	for entry := range state.All(r, "") {
		if err := visit(*entry.Item()); err != nil {
			return 0, err
		}
	}
	return revision, nil
}

func (c cacheSource) Follow(ctx context.Context, r storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	if opts.Until > 0 {
		return c.Source.Follow(ctx, r, opts)
	}
	s, err := c.await(ctx, (*Snapshot).Live)
	switch {
	case err != nil:
		return nil, err
	case opts.After < s.epoch.oldestStart:
		return nil, storage.CompactedError{Revision: s.epoch.oldestStart}
	case opts.After < s.epoch.log.Floor():
		// The history is too short for this follower, as under a tight memory bound.
		return c.Source.Follow(ctx, r, opts)
	}
	subscription := s.Subscribe(opts.After, r, nil, func() {})
	feed, ctx := storage.NewPipe(ctx)
	feed.Start(func() error {
		defer subscription.Close()
		return c.relay(ctx, subscription, feed)
	})
	return feed, nil
}

// relay ends as soon as the cache may be wrong, so that the follower stops serving consistent reads too.
func (c cacheSource) relay(ctx context.Context, subscription *Subscription, feed *storage.Pipe) error {
	for {
		s := c.cache.Current()
		read := subscription.Read(nil)
		if !s.Live() || subscription.Context().Err() != nil || read.Gone {
			return errors.New("the cache that it follows has lost its feed, or has moved on")
		}
		if err := feed.Send(revisionsOf(read)...); err != nil {
			return err
		}
		for waiting := !read.More; waiting; {
			select {
			case <-feed.ProgressRequests():
				// A reader of the follower waits, so a feed that is stuck must be noticed here.
				if last := c.cache.Origin.lastRead.Load(); last != nil {
					c.cache.lag.note(s, last.revision)
				}
				s.requestProgress()
			case <-s.stale:
				waiting = false
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
}

// revisionsOf converts records to a feed's revisions, and adds a progress report at the end.
func revisionsOf(read eventlog.Reading) (revisions []storage.Revision) {
	for _, record := range read.Records {
		revision := storage.Revision{Number: record.Revision, Received: record.Received}
		for _, change := range record.Changes {
			revision.Changes = append(revision.Changes, storage.Change{Key: change.Key, Item: change.New.Item(), Created: change.Old == nil})
		}
		revisions = append(revisions, revision)
	}
	return append(revisions, storage.Revision{Number: read.Position, Received: time.Now()})
}
