package source

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/freshet-io/freshet/internal/base/corrupt"
)

var errStuck = errors.New("earlier calls have ignored their deadline, and have not returned yet")

// Caller runs one of the author's functions, so that neither a panic nor a call
// that ignores its context can harm the caller. It is safe for concurrent use.
//
// Invariant: abandoned counts the calls that were given up and still run.
type Caller[T any] struct {
	// MaxAbandoned bounds those. At the bound, no call is made.
	MaxAbandoned int64
	// Discard, unless nil, gets the result of a call that was given up.
	Discard   func(T)
	abandoned atomic.Int64
}

// Do returns when the call does, or when ctx ends. what names the call in the log.
func (c *Caller[T]) Do(ctx context.Context, what string, call func() (T, error)) (none T, _ error) {
	if c.abandoned.Load() >= c.MaxAbandoned {
		return none, errStuck
	}
	var result T
	var err error
	// Whoever sets settled decides whether the result is used.
	var settled atomic.Bool
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		result, err = corrupt.Guard(what, call)
		if settled.Swap(true) {
			c.late(result, err)
		}
	}()
	select {
	case <-returned:
	case <-ctx.Done():
	}
	c.abandoned.Add(1)
	if !settled.Swap(true) {
		return none, ctx.Err()
	}
	c.abandoned.Add(-1)
	return result, err
}

func (c *Caller[T]) late(result T, err error) {
	c.abandoned.Add(-1)
	if err == nil && c.Discard != nil {
		c.Discard(result)
	}
}
