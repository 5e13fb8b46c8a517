package cache

import (
	"sync"
	"time"
)

// A source may drop a progress request, so it is repeated, at pauses that double.
const (
	firstProgressRetry = time.Millisecond
	lastProgressRetry  = 100 * time.Millisecond
)

// progressLimiter lets the waiting readers share their progress requests. It is
// safe for concurrent use.
//
// Invariant: a request has been sent since the source was seen at revision covered.
type progressLimiter struct {
	mu sync.Mutex
	// sent is the time of the last request, and pause is how long its answer is waited for.
	sent    time.Time
	pause   time.Duration
	covered int64
	// behind says that the last consistent read found the cache behind the source.
	behind bool
	// sentEarlyFor is the stale channel of the last snapshot for which sendEarly
	// reported true. Holding the snapshot itself would keep its state alive.
	sentEarlyFor <-chan struct{}
}

// sendEarly reports whether a consistent read should ask for progress while it reads the source's
// revision, and not afterwards. If the cache is usually behind, asking early saves a round trip.
func (p *progressLimiter) sendEarly(s *Snapshot) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.behind || p.sentEarlyFor == s.stale {
		return false
	}
	p.sentEarlyFor = s.stale
	p.sent = time.Now()
	p.pause = firstProgressRetry
	return true
}

// found records whether a consistent read found the cache behind.
func (p *progressLimiter) found(behind bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.behind = behind
}

// due reports whether a reader should send a request: either no request has been sent for its
// target, or the pause after the last request is over. next is when to call due again.
func (p *progressLimiter) due(s *Snapshot, t target) (send bool, next time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	isNew := t.current && t.revision > p.covered && p.sentEarlyFor != s.stale
	switch {
	case isNew || now.Sub(p.sent) > 2*lastProgressRetry:
		p.pause = firstProgressRetry
	case now.Sub(p.sent) >= p.pause:
		p.pause = min(2*p.pause, lastProgressRetry)
	default:
		return false, p.sent.Add(p.pause)
	}
	p.sent = now
	if t.current {
		p.covered = max(p.covered, t.revision)
	}
	return true, now.Add(p.pause)
}

// satisfied records that a reader has reached its target, so that the next reader starts without back-off.
func (p *progressLimiter) satisfied() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pause = firstProgressRetry / 2
}

// reset forgets the revisions of an epoch that has ended.
func (p *progressLimiter) reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.covered = 0
}
