package engine

import (
	"sync"
	"time"
)

// lagMeter tells how long the cache has been known to be behind its source, or without an answer from it. It
// is safe for concurrent use.
//
// Invariant: the source had lacking at since, and the cache did not.
type lagMeter struct {
	mu      sync.Mutex
	lacking int64
	since   time.Time
	// silentSince is when a call began that got no answer. It is zero once another has got one.
	silentSince time.Time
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

// unanswered records that the source has not answered a call in time.
func (l *lagMeter) unanswered(began time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.silentSince.IsZero() {
		l.silentSince = began
	}
}

func (l *lagMeter) answered() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.silentSince = time.Time{}
}

// silent reports whether the source has yet to answer again.
func (l *lagMeter) silent() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.silentSince.IsZero()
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
	var lag time.Duration
	if l.lacking > ed.revision {
		lag = time.Since(l.since)
	}
	if !l.silentSince.IsZero() {
		lag = max(lag, time.Since(l.silentSince))
	}
	return lag
}
