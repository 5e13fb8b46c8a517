// Package memstore holds a view's objects where no source has them as they are served, and gives them revisions.
package memstore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/source"
)

const (
	// Prefix starts each key.
	Prefix = "/view"
	// batchSize lets watchers read a large poll before it has overrun the history.
	batchSize = 256
)

// Store is safe for concurrent use. It has the current objects, which it shares
// with the cache, and no history.
//
// Each change gets a revision of its own, so a client may resume after any event. Only ByHost differs.
//
// Invariant: while writing is free, the feed has been sent every revision since its start.
type Store struct {
	LastSync *source.LastSync
	// LookUp, unless nil, brings one key up to date for a read that is pinned to it.
	LookUp func(ctx context.Context, key string) error

	served *source.Served
	maxAge time.Duration
	// Absences counts the records of objects that do not exist.
	Absences atomic.Int64
	// HasSkipped says that the last poll had items which could not be applied.
	HasSkipped atomic.Bool

	// writing keeps the revisions in order. It is taken before mu.
	writing sync.Mutex
	// feed is the cache's last, or nil.
	feed    *storage.Pipe
	endFeed context.CancelCauseFunc

	mu        sync.RWMutex
	records   map[string]*Record
	revisions revisions
	// filled is closed once the whole source has been read.
	filled chan struct{}
}

// Record is what is known of a key. It never changes.
type Record struct {
	storage.Item
	// Digest covers what clients see, less the store's revision, and any revision that was proposed.
	Digest [sha256.Size]byte
	// Proposed is that revision.
	Proposed int64
	// LookedUp is when a look-up found this. A poll that agrees, and is surely newer than
	// the look-up, sets it to zero. A missing object has a record only while it is set.
	LookedUp time.Time
}

// Exists is false for a nil record too.
func (r *Record) Exists() bool { return r != nil && source.Present(r.Item) }

// SetRevision gives a record that is not yet in a store, and its object, a revision.
func (r *Record) SetRevision(revision int64) {
	r.Revision = revision
	if obj := source.Shown(r.Item); obj != nil {
		source.MetadataOf(obj).SetResourceVersion(strconv.FormatInt(revision, 10))
	}
}

// New returns an empty store, and the same as a view's source. cycle is the longest that a sync and its pause take.
func New(served *source.Served, cycle time.Duration) (*Store, source.Opened) {
	s := &Store{
		LastSync: source.NewLastSync(), served: served, maxAge: served.AgeLimit(cycle),
		revisions: newRevisions(ByClock, 0), filled: make(chan struct{}), records: map[string]*Record{},
	}
	features := &feature.Checker{}
	features.SetRequestWatchProgress(feature.Status{State: feature.Supported}) // Every revision is an event.
	return s, source.Opened{Source: s, Prefix: Prefix, Features: features, LastSync: s.LastSync, Cycle: cycle, HoldsObjects: true, Prepare: s.prepare}
}

func (s *Store) issued(revision int64) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.revisions.has(revision)
}

// Revision returns the newest.
func (s *Store) Revision() int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.revisions.current()
}

// Get returns nil for a key that has no record.
func (s *Store) Get(key string) *Record {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.records[key]
}

// Edit replaces a record, unless that has been replaced since.
type Edit struct {
	From *Record
	To   Record
	// Changes says that clients see a difference.
	Changes bool
	// Since is zero, or the revision of an object that is as it was before its commit. Only ByHost uses it.
	Since int64
}

// Propose compares an item with its record. It takes the item over.
func Propose(from *Record, item storage.Item) Edit {
	var content []byte
	if item.Object != nil {
		_ = request.Versioner.UpdateObject(item.Object, 0) // A served object has metadata.
		content, item.Err = json.Marshal(item.Object)
		item.Size, item.Shared = len(content), true
	}
	if item.Err != nil {
		content, item.Object = []byte(item.Err.Error()), nil
	}
	if fault, ok := errors.AsType[*index.ConversionError](item.Err); ok {
		content = append(content, fault.Labels.String()...) // They say who may see it.
	}
	to := Record{Item: item, Proposed: item.Revision, Digest: sha256.Sum256(strconv.AppendInt(content, item.Revision, 10))}
	if from != nil && from.Digest == to.Digest {
		return Edit{From: from, To: Record{Item: from.Item, Digest: from.Digest, Proposed: from.Proposed}}
	}
	return Edit{From: from, To: to, Changes: from != nil || source.Present(item)}
}

// Differences returns the edits that would make the store hold exactly these items.
func (s *Store) Differences(items map[string]storage.Item) (edits []Edit) {
	for key, item := range items {
		e := Propose(s.Get(key), item)
		if e.Changes || e.From != nil && !e.From.LookedUp.IsZero() {
			edits = append(edits, e)
		}
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	for key, r := range s.records {
		if _, listed := items[key]; !listed {
			edits = append(edits, Propose(r, storage.Item{Stamp: storage.Stamp{Key: key}}))
		}
	}
	return edits
}

// Commit reports whether every edit still applied.
func (s *Store) Commit(edits ...Edit) (all bool) { return s.CommitAt(0, edits...) }

// CommitAt is Commit for edits that follow from a source's revision.
func (s *Store) CommitAt(position int64, edits ...Edit) (all bool) {
	slices.SortFunc(edits, func(a, b Edit) int { return strings.Compare(a.To.Key, b.To.Key) })
	s.writing.Lock()
	defer s.writing.Unlock()
	revisions, all := s.apply(position, edits)
	for batch := range slices.Chunk(revisions, batchSize) {
		if s.feed != nil {
			_ = s.feed.Send(batch...) // A cache that has closed its feed fills again.
		}
	}
	return all
}

func (s *Store) apply(position int64, edits []Edit) (revisions []storage.Revision, all bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	byHost := s.revisions.numbering == ByHost
	if byHost {
		revisions = append(revisions, storage.Revision{Number: s.revisions.next(position), Received: time.Now()})
	}
	all = true
	for _, e := range edits {
		to := new(e.To)
		if s.records[to.Key] != e.From {
			all = false
			continue
		}
		switch {
		case !e.Changes:
		case byHost:
			revisions[0].Changes = append(revisions[0].Changes, s.changes(e.From, to)...)
			to.SetRevision(cmp.Or(e.Since, position))
		default:
			for _, change := range s.changes(e.From, to) {
				revisions = append(revisions, storage.Revision{Number: s.revisions.next(position), Changes: []storage.Change{change}, Received: time.Now()})
			}
			to.SetRevision(s.revisions.current())
		}
		s.replace(e.From, to)
	}
	return revisions, all
}

func (s *Store) replace(from, to *Record) {
	if from != nil && !from.Exists() {
		s.Absences.Add(-1)
	}
	if !to.Exists() && to.LookedUp.IsZero() {
		delete(s.records, to.Key)
		return
	}
	if !to.Exists() {
		s.Absences.Add(1)
	}
	s.records[to.Key] = to
}

// changes returns those that lead from one record to the next.
func (s *Store) changes(from, to *Record) (changes []storage.Change) {
	existed := from.Exists()
	if existed && (!to.Exists() || s.served.Replaces(to.Object, from.Object)) {
		changes, existed = append(changes, storage.Change{Key: to.Key}), false
	}
	if to.Exists() {
		changes = append(changes, storage.Change{Key: to.Key, Item: &to.Item, Created: !existed})
	}
	return changes
}

// Restart empties the store, and begins another history at a source's revision. The cache is rebuilt after MarkSynced.
func (s *Store) Restart(numbering Numbering, position int64) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.feed != nil {
		s.feed.Break()
		s.endFeed(storage.ErrCompacted)
		s.feed = nil
	}
	wasFilled := s.IsFilled()
	s.mu.Lock()
	defer s.mu.Unlock()
	if wasFilled {
		s.filled = make(chan struct{})
	}
	s.records, s.revisions = map[string]*Record{}, newRevisions(numbering, position)
}

// Advance issues a revision that changes no object. It is not for ByHost.
func (s *Store) Advance() int64 {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	revision := s.revisions.next(0)
	s.mu.Unlock()
	if s.feed != nil {
		_ = s.feed.Send(storage.Revision{Number: revision, Received: time.Now()})
	}
	return revision
}

// MarkSynced records that the store has all that the source had at a time. One goroutine may call it.
func (s *Store) MarkSynced(at time.Time) {
	s.LastSync.Confirm(at)
	if !s.IsFilled() {
		close(s.whenFilled())
	}
}

func (s *Store) whenFilled() chan struct{} {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.filled
}

// IsFilled reports whether the whole source has been read.
func (s *Store) IsFilled() bool {
	select {
	case <-s.whenFilled():
		return true
	default:
		return false
	}
}
