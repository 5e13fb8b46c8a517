package etcd3

import (
	"context"
	"sync"
	"time"

	"github.com/freshet-io/freshet/internal/base/group"
)

// queue buffers etcd's responses, so that reading goes on while the consumer is slow. It has one producer and one
// consumer.
type queue[T any] struct {
	size func(T) int64

	mu    sync.Mutex
	items []T
	bytes int64
	// err is returned once the items have been taken.
	err error

	grown, shrunk chan struct{}
	// waited is the total time that the producer has waited for room.
	waited time.Duration
}

func newQueue[T any](size func(T) int64) *queue[T] {
	return &queue[T]{size: size, grown: make(chan struct{}, 1), shrunk: make(chan struct{}, 1)}
}

func (q *queue[T]) held() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.bytes
}

// awaitRoom waits until the queue holds fewer than limit bytes, and reports whether it does. It gives up once the
// total of all waits reaches maxWait.
func (q *queue[T]) awaitRoom(ctx context.Context, limit int64, maxWait time.Duration) bool {
	for q.held() >= limit && q.waited < maxWait && ctx.Err() == nil {
		began := time.Now()
		select {
		case <-q.shrunk:
		case <-time.After(maxWait - q.waited):
		case <-ctx.Done():
		}
		q.waited += time.Since(began)
	}
	return q.held() < limit
}

// put adds an item or, with an error, ends the queue.
func (q *queue[T]) put(item T, err error) {
	defer group.Notify(q.grown)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.err = err
	if err == nil {
		q.items = append(q.items, item)
		q.bytes += q.size(item)
	}
}

// next waits for an item, or for the error that has ended the queue.
func (q *queue[T]) next() (item T, _ error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.items) == 0 {
		q.items = nil
		if q.err != nil {
			return item, q.err
		}
		q.mu.Unlock()
		<-q.grown
		q.mu.Lock()
	}
	item = q.items[0]
	clear(q.items[:1])
	q.items = q.items[1:]
	q.bytes -= q.size(item)
	group.Notify(q.shrunk)
	return item, nil
}
