package engine

import (
	"sync"
	"time"
)

// A source may drop a progress request, so it is repeated, at pauses that double.
const (
	firstProgressRetry = time.Millisecond
	lastProgressRetry  = 100 * time.Millisecond
)

// pacer lets the waiting readers share their progress requests. It is safe for
// concurrent use.
//
// Invariant: a request has gone out since the source was known to have covered.
type pacer struct {
	mu sync.Mutex
	// sent is the time of the last request, and pause is how long its answer is waited for.
	sent    time.Time
	pause   time.Duration
	covered int64
	// behind says that the last consistent read found the cache behind the source.
	behind bool
	// anticipated is the stale channel of the edition for which anticipate last
	// said yes. The edition itself would keep its state alive.
	anticipated <-chan struct{}
}

// anticipate reports whether a consistent read should ask for progress while it
// reads its target, and not after. Where the cache is usually behind, that saves
// a round trip.
func (p *pacer) anticipate(ed *edition) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.behind || p.anticipated == ed.stale {
		return false
	}
	p.anticipated = ed.stale
	p.sent = time.Now()
	p.pause = firstProgressRetry
	return true
}

// found records whether a consistent read found the cache behind.
func (p *pacer) found(behind bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.behind = behind
}

// due reports whether a reader should send a request: none has gone out for its
// target, or the last one has had its pause. next is when to ask again.
func (p *pacer) due(ed *edition, t target) (send bool, next time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	isNews := t.current && t.revision > p.covered && p.anticipated != ed.stale
	switch {
	case isNews || now.Sub(p.sent) > 2*lastProgressRetry:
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

// satisfied records that a reader's wait has ended well, so that the next one starts with no back-off.
func (p *pacer) satisfied() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pause = firstProgressRetry / 2
}

// reset forgets the revisions of an era that has ended.
func (p *pacer) reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.covered = 0
}
