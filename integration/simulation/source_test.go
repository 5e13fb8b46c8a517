package simulation

// This file serves the model's newest timeline as the cache's source, with faults.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/storage"
)

var errDown = errors.New("the source is down")

// faults says how the source misbehaves. The zero value is a healthy source.
type faults struct {
	down, holdsFeeds, holdsReads, dropsProgress, refusesReplays bool
	// latency is the time of each call, and closing that of closing a feed.
	latency, closing time.Duration
	undecodable      [len(ids)]bool
}

// source is a storage.Source. The simulation changes it only while all other goroutines are blocked.
type source struct {
	mu sync.Mutex
	// changed is closed, and replaced, at each change.
	changed chan struct{}

	timeline  timeline
	compacted int64
	faults    faults
	// batches has a feed deliver all its revisions at once.
	batches bool
	// cuts counts the breaks of all feeds, and outages those in which the source may have been restored.
	cuts, outages int

	// The rest records what the cache has met, which can excuse a wait or an error.

	// waiting counts the calls that a fault delays, and reading the snapshots that are being visited.
	waiting, reading int
	// lastTrouble is when a call was last delayed or failed, or a feed of the cache ended.
	lastTrouble time.Time
	// rebuildCauses counts the restores, the compactions past a held feed, and the times that the cache asked for a compacted revision.
	rebuildCauses int
	replays       int
	replayFailed  bool
	// servedBad has the keys of which a value has been delivered as bad.
	servedBad [len(ids)]bool
	// epoch is the context of the cache's last feed, which ends with that epoch.
	epoch context.Context
}

func newSource() *source {
	return &source{changed: make(chan struct{}), timeline: timeline{1: {}}}
}

// change runs f under the lock, and then wakes whatever a fault holds.
func (s *source) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	close(s.changed)
	s.changed = make(chan struct{})
}

// unlocked runs a wait without the lock, which the caller holds.
func (s *source) unlocked(wait func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	wait()
}

// delay is unlocked, for a wait that a fault causes.
func (s *source) delay(wait func()) {
	s.waiting++
	s.unlocked(wait)
	s.waiting--
	s.lastTrouble = time.Now()
}

// call lets a call take its time, and tells whether it fails. The caller holds the lock.
func (s *source) call(ctx context.Context) error {
	outages := s.outages
	if latency := s.faults.latency; latency > 0 {
		s.delay(func() { group.Sleep(ctx, latency) })
	}
	if s.faults.down || s.outages != outages {
		s.lastTrouble = time.Now()
		return errDown
	}
	return ctx.Err()
}

// item decodes the object at an index of ids. The caller holds the lock.
func (s *source) item(i int, o object) *storage.Item {
	if !o.exists() {
		return nil
	}
	item := &storage.Item{Stamp: stampOf(o), Size: 100}
	if !s.faults.undecodable[i] {
		item.Object = o.pod()
		return item
	}
	s.servedBad[i] = true
	item.Err = fmt.Errorf("%s %s", item.Key, undecodable)
	item.Retry = func(ctx context.Context) storage.Item {
		s.mu.Lock()
		defer s.mu.Unlock()
		_ = s.call(ctx) // Decoding needs no source.
		return *s.item(i, o)
	}
	return item
}

const undecodable = "cannot be decoded"

func stampOf(o object) storage.Stamp {
	return storage.Stamp{Key: prefix + o.id, Revision: o.revision, Checksum: uint32(o.serial)}
}

func (s *source) CompactRevision() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.compacted
}

func (s *source) GetCurrentResourceVersion(ctx context.Context) (uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	current := s.timeline.head()
	return uint64(current), s.call(ctx)
}

// stateAt is a call that reads a revision. The caller holds the lock.
func (s *source) stateAt(ctx context.Context, revision int64) (state, error) {
	found, exists := s.timeline[revision]
	compacted := revision < s.compacted
	switch err := s.call(ctx); {
	case err != nil:
		return found, err
	case compacted:
		return found, storage.ErrCompacted
	case !exists:
		return found, storage.ErrFutureRevision
	}
	return found, nil
}

// Snapshot is held after its read, as when a webhook is slow.
func (s *source) Snapshot(ctx context.Context, r storage.Range, revision int64, visit func(storage.Item) error) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	revision = cmp.Or(revision, s.timeline.head())
	read, err := s.stateAt(ctx, revision)
	for err == nil && s.faults.holdsReads {
		changed := s.changed
		s.delay(func() {
			select {
			case <-changed:
			case <-ctx.Done():
				err = ctx.Err()
			}
		})
	}
	s.reading++
	defer func() { s.reading-- }()
	for i, o := range read {
		if err == nil && o.exists() && r.Contains(prefix+o.id) {
			item := s.item(i, o)
			s.unlocked(func() { err = visit(*item) })
		}
	}
	return revision, err
}

func (s *source) Stamps(ctx context.Context, r storage.Range, opts storage.StampOptions, visit func(storage.Stamp) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	read, err := s.stateAt(ctx, opts.Revision)
	if errors.Is(err, storage.ErrCompacted) {
		s.rebuildCauses++
	}
	for _, o := range read {
		if err == nil && o.exists() && r.Contains(prefix+o.id) {
			stamp := stampOf(o)
			if !opts.Checksums {
				stamp.Checksum = 0
			}
			err = visit(stamp)
		}
	}
	return err
}
