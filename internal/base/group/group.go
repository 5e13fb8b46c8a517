// Package group gives goroutines an owner that ends them and waits for them.
package group

import (
	"context"
	"sync"
	"time"
)

// Group is a set of goroutines that end together. Unlike with a WaitGroup,
// joining may race with Close.
//
// Invariant: no member joins after ctx has ended, so Close waits for them all.
type Group struct {
	ctx    context.Context
	cancel context.CancelFunc

	// mu orders Join against Close.
	mu      sync.RWMutex
	running sync.WaitGroup
}

// New returns an open group.
func New() *Group {
	g := &Group{}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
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
		f(g.ctx)
	}()
}

// Close ends the group's context and waits for its members. It is safe twice.
func (g *Group) Close() {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.running.Wait()
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
