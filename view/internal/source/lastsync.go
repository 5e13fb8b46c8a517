package source

import (
	"sync"
	"time"
)

// provenAfter is how long a watch must last to count. A watch that fails does so at once.
const provenAfter = time.Second

// LastSync knows when a view was last current with its source. It is safe for concurrent use.
type LastSync struct {
	mu sync.Mutex
	// confirmed starts as the time at which the view was made.
	confirmed time.Time
	// watching is when the open watch began, or zero.
	watching time.Time
}

// NewLastSync starts at the present.
func NewLastSync() *LastSync { return &LastSync{confirmed: time.Now()} }

// Confirm records that the view has all that the source had at a time.
func (c *LastSync) Confirm(at time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if at.After(c.confirmed) {
		c.confirmed = at
	}
}

// Watching records that the view follows its source, until ended is called.
func (c *LastSync) Watching() (ended func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watching = time.Now()
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.provenLocked() {
			c.confirmed = time.Now()
		}
		c.watching = time.Time{}
	}
}

func (c *LastSync) provenLocked() bool {
	return !c.watching.IsZero() && time.Since(c.watching) > provenAfter
}

// Age is the time since then. It is zero for a nil LastSync.
func (c *LastSync) Age() time.Duration {
	if c == nil {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.provenLocked() {
		return 0
	}
	return time.Since(c.confirmed)
}
