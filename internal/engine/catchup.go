package engine

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/stream"
	"github.com/freshet-io/freshet/internal/engine/eventlog"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/storage"
)

const (
	// gatherTime lets the watchers that resume together share a read.
	gatherTime = 25 * time.Millisecond
	// segmentBytes bounds the estimated memory of one read of history.
	segmentBytes = 32 << 20
	// A segment is kept for segmentLifetime after its last use, and with at most maxSegments.
	segmentLifetime = 5 * time.Second
	maxSegments     = 3
	// quietTime is when a read that gets nothing more hands over what it has.
	// It is well above the 100 ms at which a source may serve a feed of the past.
	quietTime = 300 * time.Millisecond
	// catchUpPatience is how long reads of history may go on failing.
	catchUpPatience = 30 * time.Second
)

// catchUp serves the watchers that are below the log's floor from the source's
// history. One read runs at a time, for the whole resource, and all share it.
//
// Invariant: while anyone waits, a reader is running.
type catchUp struct {
	resource *resource
	ctx      context.Context
	log      *eventlog.Log
	fresh    *freshness
	running  *group.Group

	mu       sync.Mutex
	segments []*segment // oldest first
	waiting  []*waiter  // in order of arrival
	reading  bool
}

// segment has every change in (after, through].
type segment struct {
	after, through int64
	records        []*eventlog.Record
	used           time.Time
	faulty         bool // a fault may pass, so use does not keep the segment alive
}

func (s *segment) serves(position int64) bool { return s.after <= position && position < s.through }

type waiter struct {
	position int64
	done     chan struct{}
	segment  *segment
	err      error
}

// read returns the records after a position, and the position after those.
func (u *catchUp) read(ctx context.Context, position int64) ([]*eventlog.Record, int64, error) {
	w := u.join(position)
	select {
	case <-w.done:
	case <-ctx.Done():
		u.leave(w)
		return nil, position, ctx.Err()
	}
	if w.err != nil {
		return nil, position, w.err
	}
	records := w.segment.records
	first, _ := slices.BinarySearchFunc(records, position+1, func(r *eventlog.Record, n int64) int { return cmp.Compare(r.Revision, n) })
	records = records[first:]
	if len(records) > eventlog.Batch {
		return records[:eventlog.Batch], records[eventlog.Batch-1].Revision, nil
	}
	return records, w.segment.through, nil
}

// join returns a waiter for a position, and starts a reader if none is running.
func (u *catchUp) join(position int64) *waiter {
	u.mu.Lock()
	defer u.mu.Unlock()
	w := &waiter{position: position, done: make(chan struct{})}
	for _, s := range u.segments {
		if s.serves(position) {
			w.segment = s
			if !s.faulty {
				s.used = time.Now()
			}
			close(w.done)
			return w
		}
	}
	u.waiting = append(u.waiting, w)
	if !u.reading {
		u.reading = true
		u.running.Go(func(context.Context) { u.serveWaiters() })
	}
	return w
}

func (u *catchUp) leave(w *waiter) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.waiting = slices.DeleteFunc(u.waiting, func(other *waiter) bool { return other == w })
}

// needs reports whether a read from a position is the one that all wait for.
func (u *catchUp) needs(after int64) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return len(u.waiting) > 0 && !slices.ContainsFunc(u.waiting, func(w *waiter) bool { return w.position < after })
}

func (u *catchUp) serveWaiters() {
	// Reading from the lowest position serves the most. Every other turn goes to
	// the longest wait, so that new arrivals cannot starve it.
	for lowest := true; group.Sleep(u.ctx, gatherTime); lowest = !lowest {
		after, ok := u.next(lowest)
		if !ok {
			return
		}
		s, err := u.readSegment(after)
		u.deliver(after, s, err)
		if err != nil {
			lowest = false // others may start above what was compacted
		}
	}
}

func (u *catchUp) next(lowest bool) (after int64, ok bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.reading = len(u.waiting) > 0
	if !u.reading {
		return 0, false
	}
	if lowest {
		return slices.MinFunc(u.waiting, func(a, b *waiter) int { return cmp.Compare(a.position, b.position) }).position, true
	}
	return u.waiting[0].position, true
}

// deliver ends the waits that a read has answered.
func (u *catchUp) deliver(after int64, s *segment, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if err == nil && s.through > after {
		s.used = time.Now()
		u.segments = append(slices.Clone(u.segments[max(0, len(u.segments)-maxSegments+1):]), s)
	}
	gone, isGone := errors.AsType[storage.CompactedError](err)
	u.waiting = slices.DeleteFunc(u.waiting, func(w *waiter) bool {
		switch {
		case err == nil && s.serves(w.position):
			w.segment = s
		case err != nil && (!isGone || w.position <= after || w.position < gone.Revision):
			w.err = stream.Expired()
		default:
			return false
		}
		close(w.done)
		return true
	})
}

// expire drops the segments that have gone unused for their lifetime.
func (u *catchUp) expire(now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.segments = slices.DeleteFunc(u.segments, func(s *segment) bool { return now.Sub(s.used) > segmentLifetime })
}

// readSegment reads from a revision until it meets the log, or has its fill.
// The segment is empty if the read has given way to another.
func (u *catchUp) readSegment(after int64) (*segment, error) {
	s := &segment{after: after, through: after}
	var retry backoff
	for failing := time.Duration(0); ; failing += retry.pause {
		began := time.Now()
		err := u.fillSegment(s)
		switch {
		case err == nil || s.through > after:
			return s, nil
		case errors.Is(err, storage.ErrCompacted) || u.ctx.Err() != nil || failing > catchUpPatience:
			return nil, err
		}
		retry.wait(u.ctx, began)
	}
}

// fillSegment needs progress to tell that a quiet history has no more to give.
// Without that it stays open until the next event, which is as good: the
// watchers that wait for it have nothing to send until then.
func (u *catchUp) fillSegment(s *segment) error {
	u.resource.metrics.CatchUps.Inc()
	floor := u.log.Floor()
	feed, err := u.resource.source.Follow(u.ctx, u.resource.root, storage.FeedOptions{After: s.after, Previous: true})
	if err != nil {
		return err
	}
	defer feed.Close()
	ask := time.NewTicker(gatherTime)
	defer ask.Stop()
	heard := time.Now()
	for bytes := int64(0); s.through < floor && bytes < segmentBytes; {
		select {
		case <-ask.C:
			if u.fresh.supported() {
				feed.RequestProgress()
			} else if time.Since(heard) > quietTime && (s.through > s.after || !u.needs(s.after)) {
				return nil
			}
		case revisions, ok := <-feed.Revisions():
			if !ok {
				return cmp.Or(feed.Err(), io.EOF)
			}
			// A batch is taken whole: it has been decoded already.
			for _, revision := range revisions {
				// Past the floor, the log is the one source.
				if revision.Number <= floor && revision.Number > s.through && len(revision.Changes) > 0 {
					bytes += s.add(revision, u.resource.entry)
				}
				s.through = min(max(s.through, revision.Number), floor)
			}
			heard = time.Now()
		}
	}
	return nil
}

// add appends a revision, and returns the estimated memory of that.
func (s *segment) add(revision storage.Revision, entry func(storage.Item) *index.Entry) (bytes int64) {
	record := &eventlog.Record{Revision: revision.Number, Changes: make([]eventlog.Change, len(revision.Changes))}
	for i, change := range revision.Changes {
		logged := &record.Changes[i]
		logged.Key = change.Key
		if change.Previous != nil {
			logged.Old = entry(*change.Previous)
		}
		if change.Item != nil {
			logged.New = entry(*change.Item)
		}
		bytes += logged.New.Heap()
		s.faulty = s.faulty || logged.Fault() != nil
	}
	s.records = append(s.records, record)
	return bytes + record.Cost()
}
