package etcd3

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/freshet-io/freshet/storage"
)

const (
	// firstPage is small, so that decoding starts early.
	firstPage = 1000
	// Up to decodeRun values, or about decodeRunBytes, are decoded before they are handed on.
	decodeRun      = 256
	decodeRunBytes = 4 << 20

	// Reading runs ahead of decoding by aheadBytes. Once it has waited for
	// aheadPatience in all, it runs to the end. Otherwise a slow webhook could hold
	// the read open until its revision is compacted, on every attempt.
	aheadBytes    = 16 << 20
	aheadPatience = 20 * time.Second
	// chunksAhead is far more chunks than a snapshot has.
	chunksAhead = 1 << 12
)

// Snapshot implements storage.Source.
func (s *Store) Snapshot(ctx context.Context, r storage.Range, at int64, visit func(storage.Item) error) (int64, error) {
	var (
		reader   sync.WaitGroup
		revision int64
		readErr  error
	)
	ctx, cancel := context.WithCancel(ctx)
	defer reader.Wait()
	defer cancel()
	ahead := newReadAhead()
	reader.Go(func() {
		defer close(ahead.chunks)
		for c, err := range s.chunks(ctx, scan{Range: r, revision: at, page: firstPage, whole: true}) {
			revision = c.revision
			readErr = cmp.Or(err, ahead.put(ctx, c.kvs))
			if readErr != nil {
				return
			}
		}
	})

	slots := s.newDecodeSlots()
	for kvs := range ahead.chunks {
		ahead.taken(kvs)
		if err := s.visitDecoded(ctx, slots, kvs, visit); err != nil {
			return 0, err
		}
	}
	return revision, readErr
}

// visitDecoded decodes values a run at a time, and lets go of each run.
func (s *Store) visitDecoded(ctx context.Context, slots decodeSlots, kvs []*mvccpb.KeyValue, visit func(storage.Item) error) error {
	for len(kvs) > 0 {
		run := firstRun(kvs)
		kvs = kvs[len(run):]
		items := make([]storage.Item, len(run))
		if err := slots.each(ctx, len(run), func(i int) { items[i] = s.item(ctx, run[i]) }); err != nil {
			return err
		}
		clear(run)
		for _, item := range items {
			if err := visit(item); err != nil {
				return err
			}
		}
	}
	return nil
}

func firstRun(kvs []*mvccpb.KeyValue) []*mvccpb.KeyValue {
	bytes := 0
	for i, kv := range kvs {
		if i == decodeRun || bytes >= decodeRunBytes {
			return kvs[:i]
		}
		bytes += len(kv.Value)
	}
	return kvs
}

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

// Stamps implements storage.Source. Only a few calls on one transport run at a
// time, and the others wait for their turn.
func (s *Store) Stamps(ctx context.Context, r storage.Range, revision int64, checksums bool, visit func(storage.Stamp) error) error {
	err := s.conn.Comparisons.Acquire(ctx, 1)
	if err != nil {
		return err
	}
	defer s.conn.Comparisons.Release(1)
	q := scan{Range: r, revision: revision, page: firstPage, whole: true, keysOnly: !checksums}
	for c, err := range s.chunks(ctx, q) {
		if err != nil {
			return err
		}
		for _, kv := range c.kvs {
			if err := visit(s.stamp(kv)); err != nil {
				return err
			}
		}
	}
	return nil
}
