package eventlog

import (
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/storage"
)

// Batch is the most records that a reader holds at once, and so the most that
// it keeps alive when it stalls.
const Batch = 64

// Cursor is one watcher's position in a log. It has one reader at a time.
type Cursor struct {
	log   *Log
	wake  func(*Round)
	scope storage.Range
	term  *index.Term // nil to be woken by every change in scope

	// The log's lock guards these.
	position int64 // every record up to here has been read or skipped
	wanted   int64 // no record above this concerns the cursor
}

// An idle cursor has missed nothing, however far the log has moved on.
func (c *Cursor) idle() bool { return c.wanted <= c.position }

// Open returns a cursor that reads what comes after a revision. That may be
// above the head, or below the floor. wake is called when a cursor that has read
// everything gets more.
func (l *Log) Open(after int64, scope storage.Range, terms []index.Term, wake func(*Round)) *Cursor {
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

// Read appends the next records to into, and returns the position after them.
// They may hold changes that do not concern the cursor. After a full Batch,
// there may be more. If the next ones are below the floor, ok is false and the
// position is unchanged.
func (c *Cursor) Read(into []*Record) (records []*Record, position int64, ok bool) {
	l := c.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if !c.idle() {
		if c.position < l.floor {
			return into, c.position, false
		}
		for _, s := range l.after(c.position) {
			if s.Revision > c.wanted {
				break
			}
			if len(into) == Batch {
				return into, c.position, true
			}
			into, c.position = append(into, s.Record), s.Revision
		}
	}
	c.position = max(c.position, l.head)
	return into, c.position, true
}

// Skip moves the cursor over revisions that its reader got elsewhere.
func (c *Cursor) Skip(to int64) {
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	c.position = max(c.position, to)
}
