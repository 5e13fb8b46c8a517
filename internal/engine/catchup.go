package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/engine/eventlog"
	"github.com/freshet-io/freshet/storage"
)

const (
	// gatherTime lets the watchers that resume together share a read.
	gatherTime = 25 * time.Millisecond
	// segmentLifetime is how long a segment is kept after its last use.
	segmentLifetime = 30 * time.Second
)

// catchUp serves the watchers that are below the log's floor from the source's
// history, as far as the source can afford that. It is safe for concurrent use.
//
// Invariant: no two segments overlap, so the source is asked for no revision
// that is held or on its way.
type catchUp struct {
	resource *resource
	// ctx ends with the era.
	ctx     context.Context
	log     *eventlog.Log
	running *group.Group

	mu       sync.Mutex
	segments []*segment
	// gathering is nil, or the segment that is planned next. Its range is still open.
	gathering *segment
}

// tooOld is the 410 of a watch, in the words of upstream's cache, and then ours.
func tooOld(position, oldest int64, more string) error {
	return apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d)%s", position, oldest, more))
}

func (u *catchUp) compacted(position int64) error {
	return tooOld(position, max(u.log.Floor(), u.resource.source.CompactRevision()), "")
}

func (u *catchUp) unavailable(position int64, why string) error {
	return tooOld(position, u.log.Floor(), "; there is no catch-up: "+why)
}

// read appends the next records after a position. had is how far earlier calls
// have had the source read for this watcher, and read raises it.
func (u *catchUp) read(ctx context.Context, into []*eventlog.Record, position int64, had *int64) (eventlog.Reading, error) {
	if position < u.resource.source.CompactRevision() && !u.holds(position) {
		return eventlog.Reading{}, u.compacted(position)
	}
	if u.log.FarBelow(position) && !u.holds(position) {
		return eventlog.Reading{}, u.refuse(position, "bytes", "it is over the budget of bytes")
	}
	for {
		s := u.join(position, position >= *had)
		if s == nil {
			return eventlog.Reading{}, u.refuse(position, "slow", "the client was too slow for the one that it had")
		}
		err := s.await(ctx, position)
		if err != nil {
			return eventlog.Reading{}, err
		}
		read, until, found := s.read(into, position)
		if found {
			*had = max(*had, until)
			return read, nil
		}
		if err := u.verdict(s, position); err != nil {
			return eventlog.Reading{}, err
		}
	}
}

// verdict says what it means that a segment does not have a position. It
// returns nil if another read might.
func (u *catchUp) verdict(s *segment, position int64) error {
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
		return u.refuse(position, over.Bound, "it is over the budget of "+over.Bound)
	case errors.Is(failure, storage.ErrCompacted):
		return u.compacted(position)
	}
	return u.unavailable(position, "the history cannot be read just now")
}

func (u *catchUp) refuse(position int64, bound, why string) error {
	u.resource.metrics.CatchUpRefused(bound)
	return u.unavailable(position, why)
}

func (u *catchUp) holds(position int64) bool { return u.join(position, false) != nil }

// join returns the segment that has a position or will have it. If there is
// none, it plans one where that is allowed, and otherwise returns nil.
func (u *catchUp) join(position int64, mayRead bool) *segment {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, s := range u.segments {
		if s.covers(position) {
			return s
		}
	}
	if !mayRead {
		return nil
	}
	if u.gathering == nil {
		u.gathering = newSegment(u.ctx, position)
		u.running.Go(func(context.Context) { u.fetch() })
	}
	u.gathering.lower(position)
	return u.gathering
}

// fetch reads the segment that is gathering, and keeps it for as long as it is used.
func (u *catchUp) fetch() {
	group.Sleep(u.ctx, gatherTime)
	s, opts := u.plan()
	feed, err := u.resource.source.Follow(s.ctx, u.resource.root, opts)
	if err != nil {
		u.drop(s, err)
		return
	}
	// The source counts what it has delivered until the feed is closed.
	defer feed.Close()
	u.resource.metrics.CatchUps.Inc()
	err = s.fill(feed, u.resource.passingEntry)
	if err != nil {
		u.drop(s, err)
		return
	}
	<-s.ctx.Done()
}

// plan closes the gathering segment's range. It ends where the log or another segment begins.
func (u *catchUp) plan() (*segment, storage.FeedOptions) {
	u.mu.Lock()
	defer u.mu.Unlock()
	s := u.gathering
	u.gathering = nil
	until := u.log.Floor()
	for _, other := range u.segments {
		if other.after > s.after {
			until = min(until, other.after)
		}
	}
	s.plan(until)
	u.segments = append(u.segments, s)
	return s, storage.FeedOptions{After: s.after, Until: until, Previous: true}
}

func (u *catchUp) drop(s *segment, why error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.segments = slices.DeleteFunc(u.segments, func(other *segment) bool { return other == s })
	s.fail(why)
}

// expire drops the segments that have gone unused for their lifetime.
func (u *catchUp) expire(now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.segments = slices.DeleteFunc(u.segments, func(s *segment) bool { return s.expire(now) })
}
