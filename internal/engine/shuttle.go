package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/freshet-io/freshet/internal/base/group"
)

// shuttle lets any number of callers share their calls to the source. Each gets
// the result of a call that began after it arrived. It is safe for concurrent use.
//
// Invariant: a trip leaves once the one before it is back, or has been out for overtakeAfter.
type shuttle[T any] struct {
	call    func(context.Context) (T, error)
	running *group.Group
	// overtakeAfter keeps one call that hangs from holding up all later ones.
	overtakeAfter time.Duration
	timeout       time.Duration

	mu sync.Mutex
	// boarding is nil, or the trip that has not left yet.
	boarding *trip[T]
	// lastBack is the back channel of the last trip to leave. The trip itself would keep its result alive.
	lastBack <-chan struct{}
}

// trip is one call. Its result is written before back is closed.
type trip[T any] struct {
	back   chan struct{}
	result T
	err    error
}

// errSilent says that the source has not answered in time. It completes "the cache of pods".
var errSilent = errors.New("gets no answer from its source")

// ride returns the result of the next trip, or errSilent at the deadline.
func (s *shuttle[T]) ride(ctx context.Context, deadline time.Time) (none T, _ error) {
	t := s.board(trace.SpanFromContext(ctx))
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case <-t.back:
		return t.result, t.err
	case <-ctx.Done():
		return none, ctx.Err()
	case <-timer.C:
	case <-s.running.Context().Done():
	}
	return none, errSilent
}

// board returns the next trip. That is traced as part of its first rider's span.
func (s *shuttle[T]) board(span trace.Span) *trip[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.boarding == nil {
		t, ahead := &trip[T]{back: make(chan struct{})}, s.lastBack
		s.boarding = t
		s.lastBack = t.back
		s.running.Go(func(ctx context.Context) { s.travel(trace.ContextWithSpan(ctx, span), t, ahead) })
	}
	return s.boarding
}

func (s *shuttle[T]) travel(ctx context.Context, t *trip[T], ahead <-chan struct{}) {
	defer close(t.back)
	if ahead != nil {
		select {
		case <-ahead:
		case <-time.After(s.overtakeAfter):
		}
	}
	s.mu.Lock()
	s.boarding = nil
	s.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	t.result, t.err = s.call(ctx)
	if t.err != nil && ctx.Err() != nil {
		t.err = errSilent
	}
}
