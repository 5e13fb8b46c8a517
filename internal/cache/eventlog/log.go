// Package eventlog keeps a cache's recent revisions, and its watchers' positions in them.
//
// A watcher is only a position, called a cursor. The writer appends and never waits, so a slow
// watcher costs the others nothing. Routes pick the cursors that a change may concern.
// The other cursors are not touched, and skip ahead at their next read.
package eventlog

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/object/memory"
)

// heapPerRecord is the memory of a record with its slot and its state's root. heapPerChange is the memory of a change.
const (
	heapPerRecord = 400
	heapPerChange = 32
)

// Change is what a revision did to a key.
type Change struct {
	Key string
	// Old is nil for a creation, and New for a deletion.
	Old, New *index.Entry
}

// Fault returns the fault of the new entry or, failing that, of the old one.
func (c *Change) Fault() *index.Fault {
	if c.New != nil && c.New.Fault != nil {
		return c.New.Fault
	}
	if c.Old != nil {
		return c.Old.Fault
	}
	return nil
}

// Record is one whole revision. It never changes.
type Record struct {
	Revision int64
	Changes  []Change
	// Received is when the source delivered the revision, and Applied is when the cache applied it.
	Received, Applied time.Time

	// bytes is the stored size of its entries, old and new.
	bytes int64
}

// NewRecord makes a record of a revision's changes. The caller must not use the slice afterwards.
func NewRecord(revision int64, changes []Change) *Record {
	r := &Record{Revision: revision, Changes: changes}
	for i := range changes {
		r.bytes += changes[i].Old.Bytes() + changes[i].New.Bytes()
	}
	return r
}

// cost is the memory that a record and its state keep from being freed.
func cost(r *Record, state *index.State) int64 {
	bytes := heapPerRecord + int64(len(r.Changes))*(heapPerChange+state.WriteHeap())
	for i := range r.Changes {
		bytes += r.Changes[i].Old.Heap()
	}
	return bytes
}

// slot holds the state beside its record, so that a watcher who holds the
// record does not hold a whole tree.
type slot struct {
	*Record
	state *index.State
	// cost is the memory that dropping it frees.
	cost int64
}

// Log has one writer, and any number of readers.
//
// Invariant: slots has every change in (floor, head], in order.
type Log struct {
	mu          sync.Mutex
	slots       []slot
	floor, head int64
	// base is the state at floor, and newest is the state at head. Only newest has indexes.
	base, newest *index.State
	budget       *memory.History
	bytes        int64
	dropped      dropped
	routes       routes
	cursors      map[*Cursor]struct{}

	// changes counts the changes in slots.
	changes int

	// woken belongs to the writer.
	woken WakeBatch
}

// New returns a log that starts after a state, and stays within a budget. The caller must Close it.
func New(state *index.State, revision int64, budget *memory.History) *Log {
	return &Log{
		budget:  budget,
		base:    state.WithoutIndexes(),
		newest:  state,
		floor:   revision,
		head:    revision,
		routes:  routes{},
		cursors: map[*Cursor]struct{}{},
	}
}

// Close gives the budget back. Nothing may be appended afterwards.
func (l *Log) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.budget.Close()
}

// Append adds a revision above the head, and the state that it led to. Cursors
// learn of it through Woken.
func (l *Log) Append(record *Record, state *index.State) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range record.Changes {
		l.routes.visit(&record.Changes[i], func(c *Cursor) {
			if c.idle() && c.position < record.Revision {
				c.position = record.Revision - 1 // Nothing before it was meant for c.
				l.woken = append(l.woken, c)
			}
			c.wanted = record.Revision
		})
	}
	added := slot{record, state.WithoutIndexes(), cost(record, state)}
	l.slots = append(l.slots, added)
	l.newest = state
	l.head = record.Revision
	l.bytes += added.cost
	l.changes += len(record.Changes)
	l.fit()
}

// fit drops records until the rest are within the budget. The newest record stays,
// however large it is, because the watchers may not have read it yet.
func (l *Log) fit() {
	for l.budget.MaxEvents > 0 && l.changes > l.budget.MaxEvents && len(l.slots) > 1 {
		l.dropOldest()
	}
	for !l.budget.Resize(l.bytes) && len(l.slots) > 1 {
		l.dropOldest()
	}
}

// Advance moves the head over revisions that changed nothing.
func (l *Log) Advance(revision int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.head = max(l.head, revision)
}

// Amend replaces the newest state by one for the same revision.
func (l *Log) Amend(state *index.State) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.newest = state
	if len(l.slots) == 0 {
		l.base = state.WithoutIndexes()
	} else {
		l.slots[len(l.slots)-1].state = state.WithoutIndexes()
	}
}

// Woken returns the cursors that Append has given work since the last call.
func (l *Log) Woken() WakeBatch {
	woken := l.woken
	l.woken = make(WakeBatch, 0, len(woken))
	return woken
}

// Trim drops the oldest records for which drop reports true, but keeps the newest spare of them.
func (l *Log) Trim(spare int, drop func(*Record) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.slots) > spare && drop(l.slots[spare].Record) {
		l.dropOldest()
	}
	l.fit()
}

func (l *Log) dropOldest() {
	oldest := l.slots[0]
	l.dropped.add(oldest.Record)
	l.floor = oldest.Revision
	l.base = oldest.state
	l.bytes -= oldest.cost
	l.changes -= len(oldest.Changes)
	l.slots[0] = slot{}
	l.slots = l.slots[1:]
	if len(l.slots) == 0 {
		l.slots = nil
	}
}

// after returns the slots above a revision.
func (l *Log) after(revision int64) []slot {
	i, _ := slices.BinarySearchFunc(l.slots, revision+1, func(s slot, r int64) int { return cmp.Compare(s.Revision, r) })
	return l.slots[i:]
}

// StateAt returns the state at a revision, or nil if the log does not have it.
func (l *Log) StateAt(revision int64) *index.State {
	l.mu.Lock()
	defer l.mu.Unlock()
	if revision < l.floor || revision > l.head {
		return nil
	}
	switch later := len(l.after(revision)); later {
	case 0:
		return l.newest
	case len(l.slots):
		return l.base
	default:
		return l.slots[len(l.slots)-later-1].state
	}
}

// Changed reports whether the log has a record in (after, upTo].
func (l *Log) Changed(after, upTo int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	later := l.after(after)
	return len(later) > 0 && later[0].Revision <= upTo
}

// Floor is the oldest position that the log can serve.
func (l *Log) Floor() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.floor
}

// Len counts the records.
func (l *Log) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.slots)
}

// Stats describes a log.
type Stats struct {
	Cursors int
	Bytes   int64
	// Behind counts the records that the slowest cursor has yet to look at.
	Behind int
}

// Stats takes time in proportion to the number of cursors.
func (l *Log) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	slowest := l.head
	for c := range l.cursors {
		if !c.idle() {
			slowest = min(slowest, c.position)
		}
	}
	return Stats{Cursors: len(l.cursors), Bytes: l.bytes, Behind: len(l.after(slowest))}
}

// Replaced counts the changes that have an old entry. It looks at each.
func (l *Log) Replaced() (count int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.slots {
		for i := range s.Changes {
			if s.Changes[i].Old != nil {
				count++
			}
		}
	}
	return count
}
