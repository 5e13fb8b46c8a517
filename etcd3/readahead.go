package etcd3

import (
	"context"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
)

// readAhead is the chunks between a snapshot's reader and its decoder.
//
// Invariant: bytes is the size of the chunks that have not been taken.
type readAhead struct {
	chunks chan []*mvccpb.KeyValue
	bytes  atomic.Int64
	// shrunk wakes the reader.
	shrunk chan struct{}
	// waited belongs to the reader.
	waited time.Duration
}

func newReadAhead() *readAhead {
	return &readAhead{chunks: make(chan []*mvccpb.KeyValue, chunksAhead), shrunk: make(chan struct{}, 1)}
}

func valueBytes(kvs []*mvccpb.KeyValue) (bytes int64) {
	for _, kv := range kvs {
		bytes += int64(len(kv.Key) + len(kv.Value))
	}
	return bytes
}

// put adds a chunk, and returns when the next may be read.
func (a *readAhead) put(ctx context.Context, kvs []*mvccpb.KeyValue) error {
	a.bytes.Add(valueBytes(kvs))
	select {
	case a.chunks <- kvs:
	case <-ctx.Done():
	}
	for a.bytes.Load() > aheadBytes && a.waited < aheadPatience && ctx.Err() == nil {
		began := time.Now()
		select {
		case <-a.shrunk:
		case <-time.After(aheadPatience - a.waited):
		case <-ctx.Done():
		}
		a.waited += time.Since(began)
	}
	return ctx.Err()
}

func (a *readAhead) taken(kvs []*mvccpb.KeyValue) {
	a.bytes.Add(-valueBytes(kvs))
	select {
	case a.shrunk <- struct{}{}:
	default:
	}
}
