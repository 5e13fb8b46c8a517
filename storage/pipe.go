package storage

import (
	"context"
	"sync/atomic"
)

// Pipe is a Feed that one function fills.
type Pipe struct {
	ctx      context.Context
	cancel   context.CancelFunc
	out      chan []Revision
	requests chan struct{}
	done     chan struct{}
	broken   atomic.Bool
	// err is written before out is closed.
	err error
}

// NewPipe returns a pipe, and a context that ends with ctx and with Close. The caller must Start it.
func NewPipe(ctx context.Context) (*Pipe, context.Context) {
	p := &Pipe{out: make(chan []Revision), requests: make(chan struct{}, 1), done: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancel(ctx)
	return p, p.ctx
}

// Start runs produce on a goroutine. The feed ends with its error.
func (p *Pipe) Start(produce func() error) {
	go func() {
		defer close(p.done)
		p.err = produce()
		p.Break()
		close(p.out)
	}()
}

// Send waits for the consumer. Once one call has failed, so does every later one.
func (p *Pipe) Send(revisions ...Revision) error {
	if p.ctx.Err() != nil {
		return p.ctx.Err()
	}
	select {
	case p.out <- revisions:
		return nil
	case <-p.ctx.Done():
		return p.ctx.Err()
	}
}

// ProgressRequests tells the producer of calls of RequestProgress.
func (p *Pipe) ProgressRequests() <-chan struct{} { return p.requests }

// Revisions implements Feed.
func (p *Pipe) Revisions() <-chan []Revision { return p.out }

// Err implements Feed.
func (p *Pipe) Err() error { return p.err }

// Break is for a producer that has lost its backend, and still has revisions to send.
func (p *Pipe) Break() { p.broken.Store(true) }

// Broken implements Feed.
func (p *Pipe) Broken() bool { return p.broken.Load() }

// RequestProgress implements Feed.
func (p *Pipe) RequestProgress() {
	select {
	case p.requests <- struct{}{}:
	default:
	}
}

// Close implements Feed.
func (p *Pipe) Close() {
	p.cancel()
	<-p.done
}
