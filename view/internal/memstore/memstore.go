// Package memstore gives revisions to a view's source that has none to rely on.
package memstore

import (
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
// Each change gets a revision of its own, so a client may resume after any event.
//
// Invariant: while writing is free, the feed has been sent every revision since its start.
type Store struct {
	LastSync *source.LastSync
	// LookUp, unless nil, brings one key up to date for a read that is pinned to it.
	LookUp func(ctx context.Context, key string) error
	// Suffix, unless nil, gives the digits that follow the revision in an object's resource version.
	// Its record still has the revision that was proposed.
	Suffix func(*Record) string

	served *source.Served
	maxAge time.Duration
	// filled is closed once the whole source has been read.
	filled chan struct{}
	// Absences counts the records of objects that do not exist.
	Absences atomic.Int64
	// HasSkipped says that the last poll had items which could not be applied.
	HasSkipped atomic.Bool

	// writing keeps the revisions in order. It is taken before mu.
	writing sync.Mutex
	// feed is the cache's last, or nil.
	feed *storage.Pipe

	mu        sync.RWMutex
	records   map[string]*Record
	revisions revisions
}

// Record is what is known of a key. It never changes.
type Record struct {
	storage.Item
	// Digest covers what clients see, less the store's revision, and any revision that was proposed.
	Digest [sha256.Size]byte
	// Suffix is what the store's function of that name has given.
	Suffix string
	// LookedUp is when a look-up found this. A poll that agrees, and is surely newer than
	// the look-up, sets it to zero. A missing object has a record only while it is set.
	LookedUp time.Time
}

// Exists is false for a nil record too.
func (r *Record) Exists() bool { return r != nil && source.Present(r.Item) }

// ResourceVersion is that of the record's object.
func (r *Record) ResourceVersion() string { return strconv.FormatInt(r.Revision, 10) + r.Suffix }

// New returns an empty store, and the same as a view's source. cycle is the longest that a sync and its pause take.
func New(served *source.Served, cycle time.Duration) (*Store, source.Opened) {
	s := &Store{
		LastSync: source.NewLastSync(), served: served, maxAge: served.AgeLimit(cycle),
		revisions: newRevisions(), filled: make(chan struct{}), records: map[string]*Record{},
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

// Oldest returns the oldest revision that a request may still name.
func (s *Store) Oldest() int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.revisions.issued[0]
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
	to := Record{Item: item, Digest: sha256.Sum256(strconv.AppendInt(content, item.Revision, 10))}
	if from != nil && from.Digest == to.Digest {
		return Edit{From: from, To: Record{Item: from.Item, Digest: from.Digest, Suffix: from.Suffix}}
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
func (s *Store) Commit(edits ...Edit) (all bool) {
	slices.SortFunc(edits, func(a, b Edit) int { return strings.Compare(a.To.Key, b.To.Key) })
	s.writing.Lock()
	defer s.writing.Unlock()
	revisions, all := s.apply(edits)
	for batch := range slices.Chunk(revisions, batchSize) {
		if s.feed != nil {
			_ = s.feed.Send(batch...) // A cache that has closed its feed fills again.
		}
	}
	return all
}

func (s *Store) apply(edits []Edit) (revisions []storage.Revision, all bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all = true
	for _, e := range edits {
		key, to := e.To.Key, new(e.To)
		if s.records[key] != e.From {
			all = false
			continue
		}
		if e.Changes {
			revisions = s.announce(revisions, e.From, to)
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

// announce appends the revisions that lead from one record to the next, and gives that its revision.
func (s *Store) announce(revisions []storage.Revision, from, to *Record) []storage.Revision {
	add := func(change storage.Change) {
		revisions = append(revisions, storage.Revision{Number: s.revisions.next(), Changes: []storage.Change{change}, Received: time.Now()})
	}
	existed := from.Exists()
	if existed && (!to.Exists() || s.served.Replaces(to.Object, from.Object)) {
		add(storage.Change{Key: to.Key})
		existed = false
	}
	if !to.Exists() {
		return revisions
	}
	add(storage.Change{Key: to.Key, Item: &to.Item, Created: !existed})
	if s.Suffix != nil {
		to.Suffix = s.Suffix(to)
	}
	to.Revision = s.revisions.current()
	if obj := source.Shown(to.Item); obj != nil {
		source.MetadataOf(obj).SetResourceVersion(to.ResourceVersion())
	}
	return revisions
}

// Advance issues a revision that changes no object.
func (s *Store) Advance() int64 {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	revision := s.revisions.next()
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
		close(s.filled)
	}
}

// IsFilled reports whether the whole source has been read.
func (s *Store) IsFilled() bool {
	select {
	case <-s.filled:
		return true
	default:
		return false
	}
}
