package view

import (
	"sync"
	"time"
)

// provenAfter is how long a watch must last to count. One that fails does so at once.
const provenAfter = time.Second

// currency knows when a view was last current with its source. It is safe for concurrent use.
type currency struct {
	mu sync.Mutex
	// confirmed starts as the time at which the view was made.
	confirmed time.Time
	// watching is when the open watch began, or zero.
	watching time.Time
}

func newCurrency() *currency { return &currency{confirmed: time.Now()} }

// confirm records that the view has all that the source had at a time.
func (c *currency) confirm(at time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if at.After(c.confirmed) {
		c.confirmed = at
	}
}

// watch records that the view follows its source, until ended is called.
func (c *currency) watch() (ended func()) {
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

func (c *currency) provenLocked() bool {
	return !c.watching.IsZero() && time.Since(c.watching) > provenAfter
}

func (c *currency) age() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.provenLocked() {
		return 0
	}
	return time.Since(c.confirmed)
}
