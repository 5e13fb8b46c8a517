package etcd3

import (
	"cmp"
	"context"
	"io"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/freshet-io/freshet/storage"
)

const (
	// Up to decodeRun values, or about decodeRunBytes, are decoded before they are handed on.
	decodeRun      = 256
	decodeRunBytes = 4 << 20

	// Reading runs ahead of decoding by at most aheadBytes. Once reading has waited for aheadWait in total, it ignores
	// that limit. Otherwise a slow webhook could keep every attempt open until its revision is compacted.
	aheadBytes = 16 << 20
	aheadWait  = 20 * time.Second
)

// Snapshot implements storage.Source.
func (s *Store) Snapshot(ctx context.Context, r storage.Range, at int64, visit func(storage.Item) error) (int64, error) {
	var (
		stages   sync.WaitGroup
		revision int64
		readErr  error
	)
	ctx, cancel := context.WithCancel(ctx)
	defer stages.Wait()
	defer cancel()
	ahead := newQueue(valueBytes)
	stages.Go(func() {
		defer ahead.put(nil, io.EOF)
		for c, err := range s.chunks(ctx, scan{Range: r, revision: at, page: pageFor(0), whole: true}) {
			revision, readErr = c.revision, cmp.Or(err, ctx.Err())
			if readErr != nil {
				return
			}
			ahead.put(c.kvs, nil)
			ahead.awaitRoom(ctx, aheadBytes, aheadWait)
		}
	})

	// One run is decoded while the one before it is visited.
	decoded := make(chan []storage.Item)
	stages.Go(func() {
		defer close(decoded)
		s.decodeRuns(ctx, ahead, decoded)
	})
	for items := range decoded {
		for _, item := range items {
			if err := visit(item); err != nil {
				return 0, err
			}
		}
	}
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	return revision, readErr
}

func valueBytes(kvs []*mvccpb.KeyValue) (bytes int64) {
	for _, kv := range kvs {
		bytes += int64(len(kv.Key) + len(kv.Value))
	}
	return bytes
}

// decodeRuns decodes values a run at a time, and lets go of each run. It ends
// with the queue, or with ctx.
func (s *Store) decodeRuns(ctx context.Context, ahead *queue[[]*mvccpb.KeyValue], decoded chan<- []storage.Item) {
	slots := s.newDecodeSlots()
	for kvs, ended := ahead.next(); ended == nil; kvs, ended = ahead.next() {
		for len(kvs) > 0 {
			run := firstRun(kvs)
			kvs = kvs[len(run):]
			items := make([]storage.Item, len(run))
			if err := slots.each(ctx, len(run), func(i int) { items[i] = s.item(ctx, run[i]) }); err != nil {
				return
			}
			clear(run)
			select {
			case decoded <- items:
			case <-ctx.Done():
				return
			}
		}
	}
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
