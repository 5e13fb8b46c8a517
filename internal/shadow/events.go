package shadow

// This file compares one watch of upstream's cache with the cache's event log.

import (
	"context"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/base/stream"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/eventlog"
)

const (
	// queuedEvents is how far the cache may be behind upstream before the comparison starts again.
	queuedEvents = 1024
	// bytesPerEvent is charged for comparing an event's fields, beside the object's size.
	bytesPerEvent = 1 << 10
	// eventTimeout is how long the shadow waits for an event to reach its cache, before it asks etcd for progress.
	eventTimeout = time.Second
)

var restarts = group.Backoff{First: 100 * time.Millisecond, Last: 5 * time.Second, ResetAfter: 5 * time.Second}

// event is an event of upstream's watch.
type event struct {
	kind watch.EventType
	version
}

// change is a change in the cache's event log.
type change struct {
	*eventlog.Change
	revision int64
}

// position is a place in the cache's history.
type position struct {
	epoch    int
	revision int64
}

func (s *Shadow) followEvents(ctx context.Context) {
	ours := &streams{Shadow: s}
	restarts.Repeat(ctx, func() (done bool) {
		ours.noteRebuild()
		if !s.cache.Current().Live() {
			return false
		}
		ready := s.ReadinessCheck() == nil
		if ready {
			// Upstream's history may start after a quiet cache's revision, so bring the cache up to date.
			// Without progress reports, the next event does that.
			s.fresh(ctx)
		} else if ours.start == (position{}) {
			return false // A gap now would start the first pass before the events are followed, and a second pass would be needed.
		}
		if from := s.cache.Current(); from.Filled() {
			ours.skipTo(from)
			if ready {
				ours.compareFrom(from)
			}
		}
		return false
	})
}

// noteRebuild records a difference if the cache was rebuilt because it had lost an event.
func (c *streams) noteRebuild() {
	last := c.cache.Describe(false).LastRebuild
	if last != c.rebuild && (last.Cause == "mismatch" || last.Cause == "order") {
		c.record(&c.events, &report.Difference{Key: c.cache.Root.Key, What: last.Detail})
	}
	c.rebuild = last
}

// skipTo moves on to a snapshot, and counts the changes that were not compared as skipped.
func (c *streams) skipTo(snapshot *cache.Snapshot) {
	missed := max(0, snapshot.Changes-c.counted)
	c.events.skip(missed)
	// Since the last start, the cache may also have lost an event, which nothing has counted.
	if start := (position{snapshot.Epoch(), snapshot.Revision}); start != c.start {
		c.start = start
		c.proof.noteGap()
	}
	c.counted, c.unmatched = snapshot.Changes, nil
	c.proof.settled.Store(c.counted)
}

// compareFrom compares the events after a snapshot, until either stream breaks.
func (c *streams) compareFrom(from *cache.Snapshot) {
	c.subscription = from.Subscribe(from.Revision, c.cache.Root, nil, func() {})
	defer c.subscription.Close()
	ctx, cancel := context.WithCancel(c.subscription.Context())
	defer cancel()

	opts := apistorage.ListOptions{ResourceVersion: strconv.FormatInt(from.Revision, 10), Recursive: true, Predicate: apistorage.Everything}
	opts.Predicate.AllowWatchBookmarks = true
	theirs, err := c.Watch(ctx, c.cache.ResourcePrefix, opts)
	if err != nil {
		return
	}
	queue := make(chan *event, queuedEvents)
	if !c.running.Join() {
		theirs.Stop()
		return
	}
	go func() {
		defer c.running.Leave()
		c.drain(ctx, theirs, queue)
	}()

	c.following.Store(true)
	defer c.following.Store(false)
	for next := range queue {
		if !c.match(ctx, next) {
			return
		}
		c.proof.settled.Store(c.counted)
	}
}

// drain moves upstream's events to the queue. It gives up if the queue is full,
// because a slow watcher holds up all other watchers of upstream's cache.
func (s *Shadow) drain(ctx context.Context, theirs watch.Interface, queue chan<- *event) {
	defer s.running.Recover()
	defer close(queue)
	defer theirs.Stop()
	for {
		var received watch.Event
		select {
		case received = <-theirs.ResultChan():
		case <-ctx.Done():
		}
		snapshot := s.cache.Current()
		if received.Type == "" || received.Type == watch.Error || !snapshot.Filled() {
			return
		}
		next := &event{received.Type, versionOf(received.Object)}
		if received.Type != watch.Bookmark && s.events.afford(bytesPerEvent+s.sizeOf(snapshot, &next.version)) {
			next.content = received.Object
		}
		select {
		case queue <- next:
		default:
			return
		}
	}
}

// sizeOf guesses an object's stored size, as the cache may not have that version yet.
func (s *Shadow) sizeOf(snapshot *cache.Snapshot, v *version) int64 {
	return max(snapshot.State.MeanSize(), snapshot.State.Get(s.keyOf(v)).Bytes())
}

// streams matches upstream's events with the cache's changes. It has one goroutine.
//
// Invariant: each of the cache's changes is counted once, as compared or as skipped.
type streams struct {
	*Shadow
	// counted is the number of changes that have been counted so far.
	counted int64
	// start is where the comparison has last started.
	start position
	// rebuild is the last rebuild that noteRebuild has seen.
	rebuild *report.Rebuild

	subscription *cache.Subscription
	// unmatched has the changes that have been read and not yet matched, in order. It ends at the end of a revision.
	unmatched []change
	// matchedAt is the revision of the last change that upstream has sent too.
	matchedAt int64
}

// match compares one of upstream's events. It reports false if the cache cannot tell what it had at the event's revision.
func (c *streams) match(ctx context.Context, theirs *event) bool {
	if theirs.kind != watch.Bookmark && !c.reach(ctx, theirs.revision) || !c.readUpTo(theirs.revision) {
		return false
	}
	for len(c.unmatched) > 0 && c.unmatched[0].revision < theirs.revision {
		c.recordUnsent(c.take(0))
	}
	if theirs.kind == watch.Bookmark {
		return true
	}
	at := slices.IndexFunc(c.unmatched, func(ours change) bool { return ours.isOf(theirs) })
	if at < 0 {
		c.record(&c.events, &report.Difference{Key: c.keyOf(&theirs.version), Revision: theirs.revision, What: missing})
		return true
	}
	ours := c.take(at)
	c.matchedAt = ours.revision
	if ours.Fault() != nil || theirs.content == nil && ours.New != nil {
		c.proof.noteGap()
	}
	switch {
	case ours.Fault() != nil:
		c.events.skip(1)
	case stream.Kind(ours.Old != nil, ours.New != nil) != theirs.kind:
		c.record(&c.events, &report.Difference{Key: ours.Key, Revision: ours.revision, What: otherType})
	case ours.New == nil:
		c.record(&c.events, c.compareContent(&theirs.version, ours.Old, ours.revision))
	default:
		c.record(&c.events, c.compareContent(&theirs.version, ours.New, 0))
	}
	return true
}

// recordUnsent records a change for which upstream has sent no event. A watch that opens while upstream's cache
// applies a revision of several keys loses the rest of that revision, so such changes are left to a pass.
func (c *streams) recordUnsent(ours change) {
	if ours.revision == c.matchedAt {
		c.proof.noteGap()
		c.events.skip(1)
		return
	}
	c.record(&c.events, &report.Difference{Key: ours.Key, Revision: ours.revision, What: extra})
}

// reach waits until the cache is at a revision. It asks etcd for progress only if no event takes the cache there.
func (c *streams) reach(ctx context.Context, revision int64) bool {
	if _, err := c.cache.Snapshot(ctx, cache.Freshness{Revision: revision, HasEvent: true, Timeout: eventTimeout}); err != nil {
		_, _ = c.cache.Snapshot(ctx, cache.Freshness{Revision: revision})
	}
	// A comparison of the keys can vouch for a stalled cache's state, but not for its events.
	return ctx.Err() == nil && c.cache.Current().Revision >= revision
}

// readUpTo reports false if the history no longer has the next changes.
func (c *streams) readUpTo(revision int64) bool {
	for len(c.unmatched) == 0 || c.unmatched[len(c.unmatched)-1].revision < revision {
		read := c.subscription.Read(nil)
		for _, record := range read.Records {
			for i := range record.Changes {
				c.unmatched = append(c.unmatched, change{&record.Changes[i], record.Revision})
			}
		}
		if read.Gone || !read.More {
			return !read.Gone
		}
	}
	return true
}

// take removes an unmatched change, and keeps the others in order. Removing the first change takes constant time.
func (c *streams) take(at int) change {
	c.counted++
	taken := c.unmatched[at]
	copy(c.unmatched[1:], c.unmatched[:at])
	c.unmatched[0] = change{}
	c.unmatched = c.unmatched[1:]
	return taken
}

// isOf reports whether the change is to the event's object, as far as that can be told.
func (c change) isOf(theirs *event) bool {
	switch {
	case c.revision != theirs.revision:
		return false
	case c.Fault() != nil:
		return true
	case c.New == nil:
		return c.Old.UID() == theirs.uid
	}
	return c.New.UID() == theirs.uid
}
