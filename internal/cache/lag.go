package cache

import (
	"sync"
	"time"

	"github.com/freshet-io/freshet/storage"
)

// lagMeter tells how long the cache has been known to be behind its source, or
// without an answer from it. It is safe for concurrent use.
//
// Invariant: at time since, the source was at revision lacking, and the cache was behind that revision.
type lagMeter struct {
	mu      sync.Mutex
	lacking int64
	since   time.Time
	// silentSince is the start of a call that got no answer. It is zero once a later call has been answered.
	silentSince time.Time
}

// note records that the source has a revision. An older revision that the cache still lacks is kept.
func (l *lagMeter) note(s *Snapshot, revision int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lacking <= s.furthest().Revision {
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

// reset forgets the revisions of an epoch that has ended.
func (l *lagMeter) reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lacking = 0
}

// behind reports whether the cache lacks a revision that a reader has waited for.
func (l *lagMeter) behind(s *Snapshot) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lacking > s.Revision
}

// silentSince is when a feed's server stopped answering. It is zero if the server answers, or if the feed cannot tell.
func silentSince(feed storage.Feed) time.Time {
	if monitored, ok := feed.(storage.MonitoredFeed); ok {
		return monitored.SilentSince()
	}
	return time.Time{}
}
