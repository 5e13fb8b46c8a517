package memstore

// This file has what a cache asks of a store.

import (
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/source"
)

// GetCurrentResourceVersion holds the cache's fill back until there is something to fill it from.
func (s *Store) GetCurrentResourceVersion(ctx context.Context) (uint64, error) {
	select {
	case <-s.whenFilled():
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	return uint64(s.Revision()), nil
}

// CompactRevision implements storage.Source.
func (s *Store) CompactRevision() int64 { return 0 }

// Snapshot implements storage.Source.
func (s *Store) Snapshot(_ context.Context, r storage.Range, at int64, visit func(storage.Item) error) (int64, error) {
	if !s.IsFilled() {
		return 0, errNotFilled()
	}
	records, revision := s.within(r)
	if at != 0 && at != revision {
		return 0, storage.ErrCompacted
	}
	slices.SortFunc(records, func(a, b *Record) int { return strings.Compare(a.Key, b.Key) })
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

func (s *Store) within(r storage.Range) (records []*Record, revision int64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for key, record := range s.records {
		if r.Contains(key) && record.Exists() {
			records = append(records, record)
		}
	}
	return records, s.revisions.current()
}

// Stamps implements storage.Source.
func (s *Store) Stamps(ctx context.Context, r storage.Range, opts storage.StampOptions, visit func(storage.Stamp) error) error {
	return source.StampsOfSnapshot(ctx, s, r, opts.Revision, visit)
}

// Follow is for the whole view, and for one cache. It can start only at the current revision, as there is no history.
func (s *Store) Follow(ctx context.Context, _ storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	// The revision changes only under both locks, so either will do to read it.
	switch {
	case !s.IsFilled():
		return nil, errNotFilled()
	case opts.After < s.revisions.current() || opts.Until > 0:
		return nil, storage.CompactedError{Revision: s.revisions.current()}
	case opts.After > s.revisions.current():
		return nil, storage.ErrFutureRevision
	}
	s.feed, ctx = storage.NewPipe(ctx)
	ctx, s.endFeed = context.WithCancelCause(ctx)
	s.feed.Start(func() error {
		<-ctx.Done()
		// A commit may still be inside Send, and the channel must not be closed under it.
		s.writing.Lock()
		defer s.writing.Unlock()
		return context.Cause(ctx)
	})
	return s.feed, nil
}
