package cache

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/coalesce"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
)

const (
	revisionTimeout  = 10 * time.Second
	revisionOvertake = 250 * time.Millisecond
	// Up to distantReads revision reads to a distant source overlap, so a reader waits only part of a round trip for the next read to begin.
	distantReads = 4
	// revisionPoll is how often the source is asked, while a reader waits for it to reach a revision.
	revisionPoll = 100 * time.Millisecond

	// A source may report a revision that trails its feed for a moment. Only a source
	// that stays behind for confirmTime has been restored.
	confirmTime  = time.Second
	firstConfirm = 2 * time.Millisecond
)

// Origin calls a cache's source on behalf of readers. Readers use it in place of the bare source,
// so that they share revision reads and the cache notices a restore. It is safe for concurrent use.
type Origin struct {
	// RoundTrip estimates how long a small call to the source takes.
	RoundTrip RoundTrip

	cache         *Cache
	revisionReads coalesce.Coalescer[int64]
	lastRead      atomic.Pointer[revisionRead]
}

// revisionRead says that the source was at a revision when a read began.
type revisionRead struct {
	revision int64
	began    time.Time
}

func newOrigin(c *Cache) *Origin {
	o := &Origin{cache: c}
	o.revisionReads = coalesce.Coalescer[int64]{Call: o.readRevision, Running: c.running, OvertakeAfter: o.overtakeAfter, Timeout: revisionTimeout}
	return o
}

// Read returns the state of a range and its revision. A revision of zero reads the current state.
func (o *Origin) Read(ctx context.Context, r storage.Range, revision int64) (*index.State, int64, error) {
	tree := index.NewBuilder()
	revision, err := o.cache.Source.Snapshot(ctx, r, revision, func(item storage.Item) error {
		tree.Set(item.Key, o.Entry(item))
		return nil
	})
	return tree.Freeze(), revision, err
}

// Entry makes an entry of an item that never enters the cache. The pool keeps no copy of its object.
func (o *Origin) Entry(item storage.Item) *index.Entry {
	entry := index.NewEntry(item, o.cache.GetAttrs, o.cache.Objects)
	o.cache.Objects.Retire(&entry.Value)
	return entry
}

// Revision returns a revision that has every write from before the call. It waits for up to ReadTimeout.
func (o *Origin) Revision(ctx context.Context) (int64, error) {
	return o.revisionWithin(ctx, ReadTimeout)
}

func (o *Origin) revisionWithin(ctx context.Context, timeout time.Duration) (int64, error) {
	began := time.Now()
	revision, err := o.revisionReads.Do(ctx, began.Add(timeout))
	apirequest.TrackStorageLatency(ctx, time.Since(began))
	if errors.Is(err, ErrSilent) {
		o.cache.lag.unanswered(began)
	}
	return revision, err
}

// AwaitRevision fails with "too large resource version" unless the source reaches a revision within ReadTimeout.
func (o *Origin) AwaitRevision(ctx context.Context, revision int64) error {
	return o.awaitRevision(ctx, revision, time.Now().Add(ReadTimeout))
}

func (o *Origin) awaitRevision(ctx context.Context, revision int64, deadline time.Time) error {
	for revision > o.cache.Current().Revision {
		current, err := o.recentRevision(ctx)
		if err != nil || current >= revision {
			return err
		}
		if o.cache.expired(deadline) || ctx.Err() != nil {
			return request.TooLarge(revision, current)
		}
		o.cache.waitFor(ctx, nil, time.Now().Add(revisionPoll))
	}
	return nil
}

// recentRevision is Revision for readers that poll. Its answer may be revisionPoll old.
func (o *Origin) recentRevision(ctx context.Context) (int64, error) {
	if last := o.lastRead.Load(); last != nil && time.Since(last.began) < revisionPoll {
		return last.revision, nil
	}
	return o.Revision(ctx)
}

// Saw records a revision that the source gave after the snapshot was taken. The cache then notices a restore to an earlier revision.
func (o *Origin) Saw(before *Snapshot, revision int64) {
	for before.Filled() {
		seen := before.epoch.seen.Load()
		if revision <= seen || before.epoch.seen.CompareAndSwap(seen, revision) {
			return
		}
	}
}

// RequestProgress asks the source to report its progress. It does nothing while the cache has no feed.
func (o *Origin) RequestProgress() { o.cache.Current().requestProgress() }

// AwaitCapability returns the cache's Capability. Just after the start or a fill, it waits for the capability to be known.
func (o *Origin) AwaitCapability(ctx context.Context) feature.Status {
	since := o.cache.created
	if s := o.cache.Current(); s.epoch != nil {
		since = s.epoch.filledAt
	}
	for {
		status, stale := o.cache.Features.RequestWatchProgress()
		if status.State != feature.Unknown || !o.cache.waitFor(ctx, stale, since.Add(startTimeout)) {
			return status
		}
	}
}

func (o *Origin) overtakeAfter(running int) time.Duration {
	if o.RoundTrip.IsShort() || running > distantReads {
		return revisionOvertake
	}
	return min(o.RoundTrip.load()/distantReads, revisionOvertake)
}

// readRevision ends the epoch if the source has gone back.
func (o *Origin) readRevision(ctx context.Context) (int64, error) {
	// The snapshot is taken first: after the read, the feed may rightly have passed the result.
	before, began := o.cache.Current(), time.Now()
	var reached int64
	if before.Filled() {
		reached = max(before.Revision, before.epoch.seen.Load())
	}
	for pause := firstConfirm; ; pause *= 2 {
		current, err := o.askRevision(ctx)
		if err != nil {
			return 0, err
		}
		o.cache.lag.answered()
		if current < reached {
			if pause < confirmTime {
				group.Sleep(ctx, pause)
				continue
			}
			before.epoch.end(fmt.Errorf("the source went back to revision %d: %w", current, storage.ErrFutureRevision))
		}
		o.Saw(before, current)
		o.lastRead.Store(&revisionRead{current, began})
		return current, nil
	}
}

// askRevision reads the source's revision, and does not share the read.
func (o *Origin) askRevision(ctx context.Context) (current int64, err error) {
	err = o.RoundTrip.Measure(func() error {
		read, err := o.cache.Source.GetCurrentResourceVersion(ctx)
		current = int64(read)
		return err
	})
	if errors.Is(err, storage.ErrUnavailable) {
		return 0, fmt.Errorf("%w: %w", ErrSilent, err)
	}
	return current, err
}
