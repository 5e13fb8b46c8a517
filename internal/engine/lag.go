package engine

import (
	"sync"
	"time"
)

// lagMeter tells how long the cache has been known to be behind its source. It
// is safe for concurrent use.
//
// Invariant: the source had lacking at since, and the cache did not.
type lagMeter struct {
	mu      sync.Mutex
	lacking int64
	since   time.Time
}

// note records that the source has a revision. An older one that the cache still lacks stays.
func (l *lagMeter) note(ed *edition, revision int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lacking <= ed.revision {
		l.lacking = revision
		l.since = time.Now()
	}
}

// reset forgets the revisions of an era that has ended.
func (l *lagMeter) reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lacking = 0
}

func (l *lagMeter) of(ed *edition) time.Duration {
	if ed.feed == nil {
		return time.Since(ed.cutOff)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lacking > ed.revision {
		return time.Since(l.since)
	}
	return 0
}
