package cacher

import (
	"sync"
	"sync/atomic"
	"time"
)

// progress lets the waiting readers share their progress requests.
type progress struct {
	behind atomic.Bool // the last consistent read found the cache so

	mu      sync.Mutex
	sent    time.Time
	covered int64           // the last request was sent once the backend had this revision
	early   <-chan struct{} // of the view at which a request went out before its target was known

	// The oldest revision that the backend is known to have, and the cache not.
	lacking      int64
	lackingSince time.Time
}

// anticipate reports whether a consistent read should ask for progress while it
// reads its target, and not after. Where the cache is usually behind, that saves
// a round trip.
func (p *progress) anticipate(v *view, now time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.behind.Load() || p.early == v.stale {
		return false
	}
	p.early, p.sent = v.stale, now
	return true
}

// due reports whether a reader should send a request: none has gone out for its
// target, or the last one is a pause old. exists says that the backend has had target.
func (p *progress) due(v *view, target int64, exists bool, now time.Time, pause time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if exists && p.lacking <= v.revision {
		p.lacking, p.lackingSince = target, now
	}
	if (!exists || target <= p.covered || p.early == v.stale) && now.Sub(p.sent) < pause {
		return false
	}
	if p.sent = now; exists {
		p.covered = target
	}
	return true
}

// reset forgets the revisions of an era that has ended.
func (p *progress) reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.covered, p.lacking = 0, 0
}

func (p *progress) lag(v *view) time.Duration {
	if v.feed == nil {
		return time.Since(v.cutOff)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lacking > v.revision {
		return time.Since(p.lackingSince)
	}
	return 0
}
