// Package catchup serves subscribers that are older than the event log from the source's history.
package catchup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/cache/eventlog"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/storage"
)

const (
	// gatherTime lets the watchers that resume together share a read.
	gatherTime = 25 * time.Millisecond
	// segmentLifetime is how long a segment is kept after its last use.
	segmentLifetime = 30 * time.Second
)

// Reader reads as much history as the source can afford. It is safe for concurrent use.
//
// Invariant: no two segments overlap, so the source is never asked for a revision
// that a segment has or is reading.
type Reader struct {
	// Context ends with the log.
	Context  context.Context
	Source   storage.Source
	Root     storage.Range
	Log      *eventlog.Log
	NewEntry func(storage.Item) *index.Entry
	Metrics  *monitor.Recorder
	Running  *group.Group

	mu       sync.Mutex
	segments []*segment
	// gathering is nil, or the segment that is planned next. Its range is still open.
	gathering *segment
}

// TooOld returns the 410 of a watch. Its text is upstream's, followed by more.
func TooOld(position, oldest int64, more string) error {
	return apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d)%s", position, oldest, more))
}

func (r *Reader) compacted(position int64) error {
	return TooOld(position, max(r.Log.Floor(), r.Source.CompactRevision()), "")
}

func (r *Reader) unavailable(position int64, why string) error {
	return TooOld(position, r.Log.Floor(), "; there is no catch-up: "+why)
}

// Read appends the next records after a position. caughtUp is the end of the history
// that has been read for this subscriber before, and Read raises it.
func (r *Reader) Read(ctx context.Context, into []*eventlog.Record, position int64, caughtUp *int64) (eventlog.Reading, error) {
	if position < r.Source.CompactRevision() && !r.holds(position) {
		return eventlog.Reading{}, r.compacted(position)
	}
	if r.Log.FarBelow(position) && !r.holds(position) {
		return eventlog.Reading{}, r.refuse(position, "bytes", "it is over the budget of bytes")
	}
	for {
		s := r.join(position, position >= *caughtUp)
		if s == nil {
			return eventlog.Reading{}, r.refuse(position, "slow", "the client was too slow for the one that it had")
		}
		err := s.await(ctx, position)
		if err != nil {
			return eventlog.Reading{}, err
		}
		read, until, found := s.read(into, position)
		if found {
			*caughtUp = max(*caughtUp, until)
			return read, nil
		}
		if err := r.explain(s, position); err != nil {
			return eventlog.Reading{}, err
		}
	}
}

// explain returns the client's error for a segment that lacks a position. It
// returns nil if another read might succeed.
func (r *Reader) explain(s *segment, position int64) error {
	atFront, failure := s.failure(position)
	if failure == nil {
		return nil
	}
	if gone, ok := errors.AsType[storage.CompactedError](failure); ok && !atFront && position >= gone.Revision {
		return nil
	}
	over, overBudget := errors.AsType[storage.OverBudgetError](failure)
	switch {
	case overBudget && !atFront && position >= over.Revision:
		return nil
	case overBudget:
		return r.refuse(position, over.Bound, "it is over the budget of "+over.Bound)
	case errors.Is(failure, storage.ErrCompacted):
		return r.compacted(position)
	}
	return r.unavailable(position, "the history cannot be read just now")
}

func (r *Reader) refuse(position int64, bound, why string) error {
	r.Metrics.CatchUpsRefused.Inc(bound)
	return r.unavailable(position, why)
}

func (r *Reader) holds(position int64) bool { return r.join(position, false) != nil }

// join returns the segment that has a position or will have it. If there is
// none, join plans a segment if mayRead is set, and otherwise returns nil.
func (r *Reader) join(position int64, mayRead bool) *segment {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.segments {
		if s.covers(position) {
			return s
		}
	}
	if !mayRead {
		return nil
	}
	if r.gathering == nil {
		r.gathering = newSegment(r.Context, position)
		r.Running.Go(func(context.Context) { r.fetch() })
	}
	r.gathering.lower(position)
	return r.gathering
}

// fetch reads the segment that is gathering, and keeps it for as long as it is used.
func (r *Reader) fetch() {
	group.Sleep(r.Context, gatherTime)
	s, opts := r.plan()
	feed, err := r.Source.Follow(s.ctx, r.Root, opts)
	if err != nil {
		r.drop(s, err)
		return
	}
	// The source's budget is charged for what the feed has delivered, until the feed is closed.
	defer feed.Close()
	r.Metrics.CatchUps.Inc()
	err = s.fill(feed, r.NewEntry)
	if err != nil {
		r.drop(s, err)
		return
	}
	<-s.ctx.Done()
}

// plan closes the gathering segment's range. It ends where the log or another segment begins.
func (r *Reader) plan() (*segment, storage.FeedOptions) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.gathering
	r.gathering = nil
	until := r.Log.Floor()
	for _, other := range r.segments {
		if other.after > s.after {
			until = min(until, other.after)
		}
	}
	s.plan(until)
	r.segments = append(r.segments, s)
	return s, storage.FeedOptions{After: s.after, Until: until, Previous: true}
}

func (r *Reader) drop(s *segment, why error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.segments = slices.DeleteFunc(r.segments, func(other *segment) bool { return other == s })
	s.fail(why)
}

// Expire drops the segments that have gone unused for their lifetime.
func (r *Reader) Expire(now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.segments = slices.DeleteFunc(r.segments, func(s *segment) bool { return s.expire(now) })
}
