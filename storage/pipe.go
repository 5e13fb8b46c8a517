package storage

import (
	"context"
	"sync/atomic"
)

// Pipe implements Feed for a producer function, which calls Send.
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

// NewPipe returns a pipe and the producer's context, which ends when ctx ends or the pipe is closed. The caller must
// call Start.
func NewPipe(ctx context.Context) (*Pipe, context.Context) {
	p := &Pipe{out: make(chan []Revision), requests: make(chan struct{}, 1), done: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancel(ctx)
	return p, p.ctx
}

// Start runs produce on a goroutine. The feed ends when produce returns, and Err then returns its error.
func (p *Pipe) Start(produce func() error) {
	go func() {
		defer close(p.done)
		p.err = produce()
		p.Break()
		close(p.out)
	}()
}

// Send blocks until the consumer has taken the revisions. Once one call has failed, every later call fails too.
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

// ProgressRequests receives a value after the consumer calls RequestProgress. Calls in quick succession are merged.
func (p *Pipe) ProgressRequests() <-chan struct{} { return p.requests }

// Revisions implements Feed.
func (p *Pipe) Revisions() <-chan []Revision { return p.out }

// Err implements Feed.
func (p *Pipe) Err() error { return p.err }

// Break makes Broken report true. A producer calls it when it has lost its backend but still has revisions to send.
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
