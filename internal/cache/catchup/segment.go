package catchup

import (
	"cmp"
	"context"
	"io"
	"sort"
	"sync"
	"time"

	"github.com/freshet-io/freshet/internal/cache/eventlog"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
)

// segment is a stretch of the source's history, which one goroutine fills while
// any number read it.
//
// Invariant: records has every change in (after, through], in order, and through <= until.
type segment struct {
	// ctx ends when the segment is dropped.
	ctx    context.Context
	cancel context.CancelFunc

	mu sync.Mutex
	// after and until change only while the segment is gathering, and then under
	// the Reader's lock too. Meanwhile, until is zero.
	after, until int64
	through      int64
	records      []*eventlog.Record
	// err says why the segment will never be whole.
	err     error
	changed chan struct{}
	waiting int
	used    time.Time
}

func newSegment(ctx context.Context, after int64) *segment {
	s := &segment{after: after, through: after, changed: make(chan struct{}), used: time.Now()}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

// change runs f under the lock, and wakes the waiting readers.
func (s *segment) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	close(s.changed)
	s.changed = make(chan struct{})
}

// lower makes a gathering segment start no later than a position.
func (s *segment) lower(position int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.after = min(s.after, position)
	s.through = s.after
}

func (s *segment) plan(until int64) { s.change(func() { s.until = until }) }

func (s *segment) fail(err error) {
	s.change(func() { s.err = err })
	s.cancel()
}

// covers reports whether a planned segment has what follows a position, or will have it.
func (s *segment) covers(position int64) bool { return s.after <= position && position < s.until }

// await returns once the segment has what follows a position, or never will.
func (s *segment) await(ctx context.Context, position int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting++
	for ctx.Err() == nil && s.err == nil && (s.until == 0 || s.covers(position) && position >= s.through) {
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	s.waiting--
	s.used = time.Now()
	return ctx.Err()
}

// read appends a batch of the records after a position.
func (s *segment) read(into []*eventlog.Record, position int64) (_ eventlog.Reading, until int64, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if position >= s.through {
		return eventlog.Reading{}, 0, false
	}
	first := sort.Search(len(s.records), func(i int) bool { return s.records[i].Revision > position })
	batch := eventlog.Batch{Records: into}
	for _, record := range s.records[first:] {
		if !batch.Add(record) {
			return eventlog.Reading{Records: batch.Records, Position: position, More: true}, s.until, true
		}
		position = record.Revision
	}
	return eventlog.Reading{Records: batch.Records, Position: s.through, More: true}, s.until, true
}

// failure returns why the segment will never have a position that it covers.
// atFront says that the read failed at that very position, so another read would fail too.
func (s *segment) failure(position int64) (atFront bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.covers(position) {
		return false, nil
	}
	return position == s.through, s.err
}

// expire ends a segment that has gone unused for its lifetime, and reports whether it did.
func (s *segment) expire(now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting > 0 || now.Sub(s.used) <= segmentLifetime {
		return false
	}
	s.cancel()
	return true
}

// fill reads a feed until the segment is whole. Without progress reports, that may take until
// the next event. The delay does no harm: the waiting watchers have nothing to send until then.
func (s *segment) fill(feed storage.Feed, entry func(storage.Item) *index.Entry) error {
	builder := recordBuilder{entry: entry, newest: map[string]*index.Entry{}}
	through := s.after
	for through < s.until {
		select {
		case <-s.ctx.Done():
			return s.ctx.Err()
		case revisions, open := <-feed.Revisions():
			if !open {
				return cmp.Or(feed.Err(), io.ErrUnexpectedEOF)
			}
			var records []*eventlog.Record
			for _, revision := range revisions {
				if through < revision.Number && revision.Number <= s.until {
					records = builder.append(records, revision)
				}
				through = min(max(through, revision.Number), s.until)
			}
			s.change(func() {
				s.records = append(s.records, records...)
				s.through = through
			})
		}
	}
	return nil
}

// recordBuilder turns consecutive revisions into records. A version has one
// entry, as the new value of one change and the old value of the next.
type recordBuilder struct {
	entry  func(storage.Item) *index.Entry
	newest map[string]*index.Entry
}

func (b recordBuilder) append(records []*eventlog.Record, revision storage.Revision) []*eventlog.Record {
	var changes []eventlog.Change
	for _, change := range revision.Changes {
		logged := eventlog.Change{Key: change.Key, Old: b.newest[change.Key]}
		if logged.Old == nil && change.Previous != nil {
			logged.Old = b.entry(*change.Previous)
		}
		if change.Item != nil {
			logged.New = b.entry(*change.Item)
		}
		b.newest[change.Key] = logged.New
		if logged.Old != nil || logged.New != nil {
			changes = append(changes, logged)
		}
	}
	if changes == nil {
		return records
	}
	return append(records, eventlog.NewRecord(revision.Number, changes))
}
