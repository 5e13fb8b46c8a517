// Package group gives goroutines an owner that ends them and waits for them.
package group

import (
	"context"
	"math"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Group is a set of goroutines that end together. Unlike with a WaitGroup,
// joining may race with Close.
//
// Invariant: no member joins after ctx has ended, so Close waits for them all.
type Group struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	// mu orders Join against Close.
	mu      sync.RWMutex
	running sync.WaitGroup
	// panicked is nil, unless the group is guarded.
	panicked func(cause any)
}

// New returns an open group.
func New() *Group {
	g := &Group{}
	g.ctx, g.cancel = context.WithCancelCause(context.Background())
	return g
}

// NewGuarded returns a group in which a panic ends the group's context, and not the process.
func NewGuarded(panicked func(cause any)) *Group {
	g := New()
	g.panicked = panicked
	return g
}

// Recover handles a panic as NewGuarded describes, and must be deferred. It does nothing in a group from New.
// Go defers it for its own goroutines.
func (g *Group) Recover() {
	if g.panicked == nil {
		return
	}
	if cause := recover(); cause != nil {
		g.cancel(nil)
		g.panicked(cause)
	}
}

// Context ends when the group is closed.
func (g *Group) Context() context.Context { return g.ctx }

// Join makes Close wait for a call of Leave. It fails once the group is closed.
func (g *Group) Join() bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.running.Add(1)
	return true
}

// Leave undoes a Join.
func (g *Group) Leave() { g.running.Done() }

// Go runs f in the group, unless that is closed.
func (g *Group) Go(f func(context.Context)) {
	if !g.Join() {
		return
	}
	go func() {
		defer g.Leave()
		defer g.Recover()
		f(g.ctx)
	}()
}

// Close ends the group's context and waits for its members. It may be called more than once.
func (g *Group) Close() { g.CloseWith(nil) }

// CloseWith is Close with a cause for the context.
func (g *Group) CloseWith(cause error) {
	g.mu.Lock()
	g.cancel(cause)
	g.mu.Unlock()
	g.running.Wait()
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Notify wakes the receiver of c without blocking. c needs a buffer of one, in which notifications merge.
func Notify(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Backoff is a pause that doubles from First to Last, with jitter.
type Backoff struct {
	First, Last time.Duration
	// After an attempt that has lasted for ResetAfter, the pauses start from First again.
	ResetAfter time.Duration
	// RetryAtOnce skips the pause after the first attempt, and after each reset.
	RetryAtOnce bool
}

// Repeat calls attempt, with pauses, until attempt reports done or ctx ends.
func (b Backoff) Repeat(ctx context.Context, attempt func() (done bool)) {
	var pauses wait.Backoff
	for ctx.Err() == nil {
		began := time.Now()
		if attempt() {
			return
		}
		reset := pauses.Duration == 0 || time.Since(began) > b.ResetAfter
		if reset {
			pauses = wait.Backoff{Duration: b.First, Cap: b.Last, Factor: 2, Jitter: 0.25, Steps: math.MaxInt}
		}
		if !reset || !b.RetryAtOnce {
			Sleep(ctx, pauses.Step())
		}
	}
}
