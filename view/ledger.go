package view

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/storage"
)

const (
	ledgerPrefix = "/view"
	// batchSize lets watchers read a large poll before it has overrun the history.
	batchSize = 256
)

// ledger gives revisions to a source that has none to rely on. It has the
// current objects, which it shares with the cache, and no history.
//
// Each change gets a revision of its own, so a client may resume after any event.
//
// Invariant: while writing is free, each open feed has been sent every revision since its start.
type ledger struct {
	// filled is closed once the whole source has been read.
	filled chan struct{}
	// absences counts the records of objects that do not exist.
	absences atomic.Int64

	// writing keeps the feeds in order. It is taken before mu.
	writing sync.Mutex
	feeds   map[*ledgerFeed]struct{}

	mu        sync.RWMutex
	records   map[string]*record
	revisions revisions
}

// record is what is known of a key. It never changes.
type record struct {
	storage.Item
	// digest covers what clients see, less the revision.
	digest [sha256.Size]byte
	// lookedUp is when a look-up found this. A poll that agrees, and is surely newer than
	// the look-up, sets it to zero. A missing object has a record only while it is set.
	lookedUp time.Time
}

func (r *record) exists() bool { return r != nil && present(r.Item) }

func newLedgerOrigin() *origin {
	l := &ledger{revisions: newRevisions(), filled: make(chan struct{}), feeds: map[*ledgerFeed]struct{}{}, records: map[string]*record{}}
	o := &origin{source: l, ledger: l, currency: newCurrency(), prefix: ledgerPrefix, features: &feature.Checker{}}
	o.features.SetRequestWatchProgress(feature.Status{State: feature.Supported}) // Every revision is an event.
	return o
}

func (l *ledger) issued(revision int64) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.revisions.has(revision)
}

func (l *ledger) get(key string) *record {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.records[key]
}

// edit replaces a record, unless that has been replaced since.
type edit struct {
	from *record
	to   record
	// changes says that clients see a difference.
	changes bool
}

// propose compares an item with its record. It takes the item over.
func propose(from *record, item storage.Item) edit {
	var content []byte
	if item.Object != nil {
		_ = request.Versioner.UpdateObject(item.Object, 0) // A served object has metadata.
		content, item.Err = json.Marshal(item.Object)
		item.Size, item.Shared = len(content), true
	}
	if item.Err != nil {
		content, item.Object = []byte(item.Err.Error()), nil
	}
	to := record{Item: item, digest: sha256.Sum256(content)}
	if from != nil && from.digest == to.digest {
		return edit{from: from, to: record{Item: from.Item, digest: from.digest}}
	}
	return edit{from: from, to: to, changes: from != nil || present(item)}
}

// differences returns the edits that would make the ledger hold exactly these items.
func (l *ledger) differences(items map[string]storage.Item) (edits []edit) {
	for key, item := range items {
		e := propose(l.get(key), item)
		if e.changes || e.from != nil && !e.from.lookedUp.IsZero() {
			edits = append(edits, e)
		}
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	for key, r := range l.records {
		if _, listed := items[key]; !listed {
			edits = append(edits, propose(r, storage.Item{Stamp: storage.Stamp{Key: key}}))
		}
	}
	return edits
}

// commit reports whether every edit still applied.
func (l *ledger) commit(edits ...edit) (all bool) {
	slices.SortFunc(edits, func(a, b edit) int { return strings.Compare(a.to.Key, b.to.Key) })
	l.writing.Lock()
	defer l.writing.Unlock()
	revisions, all := l.apply(edits)
	for batch := range slices.Chunk(revisions, batchSize) {
		for feed := range l.feeds {
			feed.send(batch)
		}
	}
	return all
}

func (l *ledger) apply(edits []edit) (revisions []storage.Revision, all bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	all = true
	for _, e := range edits {
		key, to := e.to.Key, new(e.to)
		if l.records[key] != e.from {
			all = false
			continue
		}
		if e.changes {
			revisions = l.announce(revisions, e.from, to)
		}
		l.replace(e.from, to)
	}
	return revisions, all
}

func (l *ledger) replace(from, to *record) {
	if from != nil && !from.exists() {
		l.absences.Add(-1)
	}
	if !to.exists() && to.lookedUp.IsZero() {
		delete(l.records, to.Key)
		return
	}
	if !to.exists() {
		l.absences.Add(1)
	}
	l.records[to.Key] = to
}

// announce appends the revisions that lead from one record to the next, and gives that its revision.
func (l *ledger) announce(revisions []storage.Revision, from, to *record) []storage.Revision {
	add := func(change storage.Change) {
		revisions = append(revisions, storage.Revision{Number: l.revisions.next(), Changes: []storage.Change{change}, Received: time.Now()})
	}
	var previous *storage.Item
	if from.exists() {
		previous = &from.Item
	}
	if previous != nil && (!to.exists() || replaces(to.Object, from.Object)) {
		add(storage.Change{Key: to.Key, Previous: previous})
		previous = nil
	}
	if !to.exists() {
		return revisions
	}
	add(storage.Change{Key: to.Key, Item: &to.Item, Previous: previous, Created: previous == nil})
	to.Revision = l.revisions.current()
	if to.Object != nil {
		_ = request.Versioner.UpdateObject(to.Object, uint64(to.Revision))
	}
	return revisions
}

// replaces reports whether a is known to be another object than b, and not a
// version of it. A client that waits for b's deletion must then see one.
func replaces(a, b runtime.Object) bool {
	first, firstErr := meta.Accessor(a)
	second, secondErr := meta.Accessor(b)
	return firstErr == nil && secondErr == nil && first.GetUID() != "" && second.GetUID() != "" && first.GetUID() != second.GetUID()
}

// markFilled is for the one goroutine that reads the source.
func (l *ledger) markFilled() {
	if !l.isFilled() {
		close(l.filled)
	}
}

func (l *ledger) isFilled() bool {
	select {
	case <-l.filled:
		return true
	default:
		return false
	}
}
