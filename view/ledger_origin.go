package view

// This file has what a cache asks of a ledger.

import (
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/freshet-io/freshet/storage"
)

// GetCurrentResourceVersion holds the cache's fill back until there is something to fill it from.
func (l *ledger) GetCurrentResourceVersion(ctx context.Context) (uint64, error) {
	select {
	case <-l.filled:
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	return uint64(l.revision), nil
}

func (l *ledger) CompactRevision() int64 { return 0 }

func (l *ledger) Snapshot(_ context.Context, r storage.Range, at int64, visit func(storage.Item) error) (int64, error) {
	if !l.isFilled() {
		return 0, errNotFilled()
	}
	records, revision := l.within(r)
	if at != 0 && at != revision {
		return 0, storage.ErrCompacted
	}
	slices.SortFunc(records, func(a, b *record) int { return strings.Compare(a.Key, b.Key) })
	for _, record := range records {
		if err := visit(record.Item); err != nil {
			return 0, err
		}
	}
	return revision, nil
}

func errNotFilled() error {
	return apierrors.NewTooManyRequests("the view has not been able to read its source yet", 1)
}

func (l *ledger) within(r storage.Range) (records []*record, revision int64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for key, record := range l.records {
		if r.Contains(key) && record.exists() {
			records = append(records, record)
		}
	}
	return records, l.revision
}

// Follow starts at the current revision. That will do for a fill, whose snapshot
// comes later, and this feed never breaks. A read of history it refuses.
func (l *ledger) Follow(ctx context.Context, _ storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	if opts.Previous {
		return nil, storage.ErrCompacted
	}
	f := &ledgerFeed{out: make(chan []storage.Revision)}
	f.ctx, f.cancel = context.WithCancel(ctx)
	l.writing.Lock()
	defer l.writing.Unlock()
	l.feed = f
	return f, nil
}

type ledgerFeed struct {
	ctx    context.Context
	cancel context.CancelFunc
	out    chan []storage.Revision
}

func (f *ledgerFeed) Revisions() <-chan []storage.Revision { return f.out }
func (f *ledgerFeed) Err() error                           { return f.ctx.Err() }
func (f *ledgerFeed) RequestProgress()                     {}
func (f *ledgerFeed) Close()                               { f.cancel() }
