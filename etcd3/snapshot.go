package etcd3

import (
	"context"
	"slices"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/freshet-io/freshet/storage"
)

const (
	// firstPage is small, so that decoding starts early.
	firstPage = 1000
	// decodeRun is how many values are decoded before they are handed on.
	decodeRun = 256
	// chunksAhead is far more chunks than a snapshot has, so reading never waits for decoding.
	chunksAhead = 1 << 12
)

// Snapshot implements storage.Source.
//
// Reading runs ahead of decoding. Otherwise a slow webhook could hold the read
// open until its revision is compacted, on every attempt.
func (s *Store) Snapshot(ctx context.Context, r storage.Range, at int64, visit func(storage.Item) error) (int64, error) {
	var (
		reader   sync.WaitGroup
		revision int64
		readErr  error
	)
	ctx, cancel := context.WithCancel(ctx)
	defer reader.Wait()
	defer cancel()
	read := make(chan []*mvccpb.KeyValue, chunksAhead)
	reader.Go(func() {
		defer close(read)
		for c, err := range s.chunks(ctx, scan{Range: r, revision: at, page: firstPage, whole: true}) {
			revision, readErr = c.revision, err
			select {
			case read <- c.kvs:
			case <-ctx.Done():
				readErr = ctx.Err()
				return
			}
		}
	})

	slots := s.newDecodeSlots()
	items := make([]storage.Item, decodeRun)
	for kvs := range read {
		for run := range slices.Chunk(kvs, decodeRun) {
			decode := func(i int) { items[i] = s.item(ctx, run[i]) }
			if err := slots.each(ctx, len(run), decode); err != nil {
				return 0, err
			}
			for _, item := range items[:len(run)] {
				if err := visit(item); err != nil {
					return 0, err
				}
			}
		}
	}
	return revision, readErr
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
