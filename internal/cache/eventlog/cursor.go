package eventlog

import (
	"math"
	"time"

	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
)

// Cursor is one watcher's position in a log. It has one reader at a time.
//
// Invariant: each record up to position has been read, or does not concern the
// cursor. No record above wanted concerns it.
type Cursor struct {
	log   *Log
	wake  func()
	scope storage.Range
	// term is nil for a cursor that every change in its scope wakes.
	term *index.Term

	// The log's lock guards these.
	position, wanted int64
}

// idle reports whether the cursor has missed nothing, however far the log has moved on.
func (c *Cursor) idle() bool { return c.wanted <= c.position }

// Open returns a cursor that reads the records after a revision. The revision may be
// above the head, or below the floor. wake is called when a cursor that has read
// everything gets more, and must not wait.
func (l *Log) Open(after int64, scope storage.Range, terms []index.Term, wake func()) *Cursor {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := &Cursor{log: l, scope: scope, wake: wake, position: after, wanted: l.floor}
	if len(l.slots) > 0 {
		c.wanted = l.slots[len(l.slots)-1].Revision
	}
	l.routes.add(c, terms)
	l.cursors[c] = struct{}{}
	return c
}

// Close removes the cursor from its log.
func (c *Cursor) Close() {
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	c.log.routes.remove(c)
	delete(c.log.cursors, c)
}

// Reading is what a cursor has read.
type Reading struct {
	// Records may also hold changes that do not concern the cursor.
	Records []*Record
	// Position is the cursor's position after these records.
	Position int64
	// More says that the cursor has not read everything. It is not woken until it has.
	More bool
	// Gone says that the cursor's next records have been dropped from the log.
	Gone bool
}

// Read appends up to a Batch of records to into.
func (c *Cursor) Read(into []*Record) Reading { return c.ReadAtMost(into, math.MaxInt) }

// ReadAtMost is Read with a limit on the number of changes.
func (c *Cursor) ReadAtMost(into []*Record, changes int) Reading {
	l := c.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if !c.idle() && c.position < l.floor {
		return Reading{Position: c.position, More: true, Gone: true}
	}
	batch := Batch{Records: into}
	for _, s := range l.after(c.position) {
		if s.Revision > c.wanted {
			break
		}
		changes -= len(s.Changes)
		if changes < 0 || !batch.Add(s.Record) {
			return Reading{Records: batch.Records, Position: c.position, More: true}
		}
		c.position = s.Revision
	}
	c.position = max(c.position, l.head)
	return Reading{Records: batch.Records, Position: c.position}
}

// Backlog counts the records that the cursor has yet to look at, and tells when
// the first was applied. Any goroutine may call it.
func (c *Cursor) Backlog() (records int, since time.Time) {
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	unread := c.log.after(c.position)
	if c.idle() || len(unread) == 0 {
		return 0, since
	}
	return len(unread), unread[0].Applied
}

// Skip moves the cursor over revisions that its reader got elsewhere.
func (c *Cursor) Skip(to int64) {
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	c.position = max(c.position, to)
}
