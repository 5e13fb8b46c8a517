package etcdconn

import (
	"sync"
	"time"

	"github.com/freshet-io/freshet/internal/base/limits"
)

const (
	// TimeBurst is how much of etcd's time replays may take in one go.
	TimeBurst = 250 * time.Millisecond
	// timeShare is the part of etcd's time that they may take in the long run.
	timeShare = 0.05
)

// Budget is what the replays of etcd's history on one transport may cost
// together. The zero value is full. Any goroutine may use it.
//
// Invariant: held is within limits.ReplayBytes, and spent only grows.
type Budget struct {
	mu sync.Mutex
	// paidOff is when the time spent so far will have been earned back.
	paidOff time.Time
	spent   time.Duration
	held    int64
}

// HasTime reports whether some of the burst is left.
func (b *Budget) HasTime() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	debt := time.Duration(timeShare * float64(time.Until(b.paidOff)))
	return debt < TimeBurst
}

// Spent is the sum of all charges.
func (b *Budget) Spent() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.spent
}

// Charge records etcd's work during a wait, at whose start Spent was spentBefore.
// etcd serves the replays that wait together in one pass, so what others have
// paid meanwhile is taken off.
func (b *Budget) Charge(work, spentBefore time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	work = max(0, work-(b.spent-spentBefore))
	b.spent += work
	if b.paidOff.Before(now) {
		b.paidOff = now
	}
	b.paidOff = b.paidOff.Add(time.Duration(float64(work) / timeShare))
}

// Hold takes bytes from the budget, and reports false if they do not fit.
func (b *Budget) Hold(bytes int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held+bytes > limits.ReplayBytes {
		return false
	}
	b.held += bytes
	return true
}

// Release gives held bytes back.
func (b *Budget) Release(bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held -= bytes
}
