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
	return uint64(l.revisions.current()), nil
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
	return records, l.revisions.current()
}

func (l *ledger) Stamps(ctx context.Context, r storage.Range, revision int64, _ bool, visit func(storage.Stamp) error) error {
	return stampsOfSnapshot(ctx, l, r, revision, visit)
}

// Follow can start only at the current revision, as a ledger has no history.
func (l *ledger) Follow(ctx context.Context, r storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	// The revision changes only under both locks, so either will do to read it.
	switch {
	case opts.After < l.revisions.current():
		return nil, storage.CompactedError{Revision: l.revisions.current()}
	case opts.After > l.revisions.current():
		return nil, storage.ErrFutureRevision
	}
	f := &ledgerFeed{scope: r, previous: opts.Previous, out: make(chan []storage.Revision), ended: make(chan struct{})}
	f.ctx, f.cancel = context.WithCancel(ctx)
	l.feeds[f] = struct{}{}
	context.AfterFunc(f.ctx, func() { l.endFeed(f) })
	return f, nil
}

func (l *ledger) endFeed(f *ledgerFeed) {
	l.writing.Lock()
	defer l.writing.Unlock()
	delete(l.feeds, f)
	close(f.out)
	close(f.ended)
}

// ledgerFeed is sent to by whoever holds the ledger's writing lock.
type ledgerFeed struct {
	scope    storage.Range
	previous bool
	ctx      context.Context
	cancel   context.CancelFunc
	out      chan []storage.Revision
	ended    chan struct{}
}

// asAsked returns none for a change outside the feed's range, which makes its revision a progress report.
func (f *ledgerFeed) asAsked(change storage.Change) []storage.Change {
	if !f.scope.Contains(change.Key) {
		return nil
	}
	if !f.previous {
		change.Previous = nil
	}
	return []storage.Change{change}
}

func (f *ledgerFeed) send(revisions []storage.Revision) {
	// Once one batch has been dropped, so is every later one.
	if f.ctx.Err() != nil {
		return
	}
	revisions = slices.Clone(revisions)
	for i, revision := range revisions {
		revisions[i].Changes = f.asAsked(revision.Changes[0])
	}
	select {
	case f.out <- revisions:
	case <-f.ctx.Done():
	}
}

func (f *ledgerFeed) Revisions() <-chan []storage.Revision { return f.out }

func (f *ledgerFeed) Err() error { return f.ctx.Err() }

// RequestProgress has nothing to add: the feed is sent every revision.
func (f *ledgerFeed) RequestProgress() {}

func (f *ledgerFeed) Close() {
	f.cancel()
	<-f.ended
}
