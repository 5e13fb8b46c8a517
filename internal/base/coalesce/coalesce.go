// Package coalesce lets concurrent callers share their calls to a source.
//
// Unlike with singleflight, a caller only gets the result of a call that began
// after the caller arrived. So the result has every write from before that.
package coalesce

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/freshet-io/freshet/internal/base/group"
)

// ErrNoAnswer says that a call has not returned in time. Its text is written to follow a subject, such as "the cache
// of pods".
var ErrNoAnswer = errors.New("gets no answer from its source")

// Coalescer shares one kind of call. It is safe for concurrent use.
//
// Invariant: a call starts when the previous one returns, or after OvertakeAfter if that hangs.
type Coalescer[T any] struct {
	Call    func(context.Context) (T, error)
	Running *group.Group
	// OvertakeAfter returns how long a call waits for the previous call, given the number of calls that are running.
	OvertakeAfter func(running int) time.Duration
	Timeout       time.Duration

	inFlight atomic.Int32

	mu sync.Mutex
	// pending is nil, or the call that has not started yet.
	pending *call[T]
	// lastDone is the done channel of the newest call. Holding the call itself would keep its result alive.
	lastDone <-chan struct{}
}

// call has its result written before done is closed.
type call[T any] struct {
	done   chan struct{}
	result T
	err    error
}

// Do returns the result of the next call, or ErrNoAnswer at the deadline.
func (c *Coalescer[T]) Do(ctx context.Context, deadline time.Time) (none T, _ error) {
	next := c.join(trace.SpanFromContext(ctx))
	select {
	case <-next.done:
		return next.result, next.err
	case <-ctx.Done():
		return none, ctx.Err()
	case <-time.After(time.Until(deadline)):
	case <-c.Running.Context().Done():
	}
	return none, ErrNoAnswer
}

// join returns the next call, which is traced as part of its first caller's span.
func (c *Coalescer[T]) join(span trace.Span) *call[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pending == nil {
		next, previous := &call[T]{done: make(chan struct{})}, c.lastDone
		c.pending, c.lastDone = next, next.done
		c.Running.Go(func(ctx context.Context) { c.run(trace.ContextWithSpan(ctx, span), next, previous) })
	}
	return c.pending
}

func (c *Coalescer[T]) run(ctx context.Context, next *call[T], previous <-chan struct{}) {
	defer close(next.done)
	if previous != nil {
		select {
		case <-previous:
		case <-time.After(c.OvertakeAfter(int(c.inFlight.Load()))):
		}
	}
	c.inFlight.Add(1)
	defer c.inFlight.Add(-1)
	c.mu.Lock()
	c.pending = nil
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	next.result, next.err = c.Call(ctx)
	if next.err != nil && ctx.Err() != nil {
		next.err = ErrNoAnswer
	}
}

// Keyed has a Coalescer for each key, and cancels a call once no caller waits for it.
// It is safe for concurrent use.
type Keyed[K comparable, T any] struct {
	Call    func(context.Context, K) (T, error)
	Running *group.Group
	Timeout time.Duration

	mu    sync.Mutex
	byKey map[K]*keyed[T]
}

type keyed[T any] struct {
	Coalescer[T]
	callers int
	cancel  context.CancelFunc
}

// Do returns the result of the next call for a key.
func (k *Keyed[K, T]) Do(ctx context.Context, key K) (T, error) {
	shared := k.join(key)
	defer k.leave(key, shared)
	return shared.Do(ctx, time.Now().Add(2*k.Timeout))
}

func (k *Keyed[K, T]) join(key K) *keyed[T] {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.byKey == nil {
		k.byKey = map[K]*keyed[T]{}
	}
	shared := k.byKey[key]
	if shared == nil {
		wanted, cancel := context.WithCancel(context.Background())
		shared = &keyed[T]{cancel: cancel}
		shared.Running, shared.Timeout = k.Running, k.Timeout
		shared.OvertakeAfter = func(int) time.Duration { return k.Timeout }
		shared.Call = func(ctx context.Context) (T, error) { return k.callWhile(ctx, wanted, key) }
		k.byKey[key] = shared
	}
	shared.callers++
	return shared
}

func (k *Keyed[K, T]) callWhile(ctx, wanted context.Context, key K) (none T, _ error) {
	if err := wanted.Err(); err != nil {
		return none, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(wanted, cancel)()
	return k.Call(ctx, key)
}

func (k *Keyed[K, T]) leave(key K, shared *keyed[T]) {
	k.mu.Lock()
	defer k.mu.Unlock()
	shared.callers--
	if shared.callers == 0 {
		shared.cancel()
		delete(k.byKey, key)
	}
}
