package view

import (
	"crypto/sha256"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/storage"
)

const (
	ledgerPrefix = "/view"
	// stride is the step between revisions. Their remainder is random for each
	// ledger, which tells them from those of another run or another server.
	stride = 1 << 20
	// batchSize lets watchers read a large poll before it has overrun the history.
	batchSize = 256
)

// ledger gives revisions to a source that has none to rely on. It has the
// current objects, which it shares with the cache, and no history.
//
// Each change gets a revision of its own, so a client may resume after any event.
type ledger struct {
	first  int64
	filled chan struct{} // closed once the whole source has been read

	writing sync.Mutex // keeps the feed in order; taken before mu
	feed    *ledgerFeed

	mu       sync.RWMutex
	records  map[string]*record
	revision int64
}

// record is what is known of a key. It never changes.
type record struct {
	storage.Item
	digest [sha256.Size]byte // of what clients see, less the revision
	// lookedUp says that a look-up found this, and no poll has agreed yet. Only
	// such a record can be of an object that does not exist.
	lookedUp bool
}

func (r *record) exists() bool { return r != nil && present(r.Item) }

func newLedgerBackend() *backend {
	// From the clock, so that revisions also grow from one run to the next.
	first := time.Now().UnixNano()/stride*stride + rand.Int64N(stride)
	l := &ledger{first: first, revision: first, filled: make(chan struct{}), records: map[string]*record{}}
	b := &backend{origin: l, ledger: l, prefix: ledgerPrefix, features: &feature.Checker{}}
	b.features.SetRequestWatchProgress(feature.Status{State: feature.Supported}) // every revision is an event
	return b
}

func (l *ledger) issued(revision int64) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.first <= revision && revision <= l.revision && (revision-l.first)%stride == 0
}

func (l *ledger) get(key string) *record {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.records[key]
}

// edit replaces a record, unless that has been replaced since.
type edit struct {
	from    *record
	to      record
	changes bool // what clients see
}

// propose compares an item with its record. It takes the item over.
func propose(from *record, item storage.Item) edit {
	var content []byte
	if item.Object != nil {
		_ = request.Versioner.UpdateObject(item.Object, 0) // a served object has metadata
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
		if e := propose(l.get(key), item); e.changes || e.from != nil && e.from.lookedUp {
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
	if l.feed == nil {
		return all
	}
	for batch := range slices.Chunk(revisions, batchSize) {
		select {
		case l.feed.out <- batch:
		case <-l.feed.ctx.Done():
		}
	}
	return all
}

func (l *ledger) apply(edits []edit) (revisions []storage.Revision, all bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	announce := func(change storage.Change) {
		l.revision += stride
		revisions = append(revisions, storage.Revision{Number: l.revision, Changes: []storage.Change{change}, Received: time.Now()})
	}
	all = true
	for _, e := range edits {
		key, to := e.to.Key, new(e.to)
		if l.records[key] != e.from {
			all = false
			continue
		}
		if e.changes {
			deleted := e.from.exists() && (!to.exists() || replaces(to.Object, e.from.Object))
			if deleted {
				announce(storage.Change{Key: key})
			}
			if to.exists() {
				announce(storage.Change{Key: key, Item: &to.Item, Created: deleted || !e.from.exists()})
				if to.Revision = l.revision; to.Object != nil {
					_ = request.Versioner.UpdateObject(to.Object, uint64(l.revision))
				}
			}
		}
		if l.records[key] = to; !to.exists() && !to.lookedUp {
			delete(l.records, key)
		}
	}
	return revisions, all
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
