package api

// This file reads an API's history, for the watches that resume from before the cache's start.

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/freshet-io/freshet/storage"
)

const (
	// A replay costs the source a watch, and perhaps a list. These bound how many there are, and their size.
	replayEvery = 5 * time.Second
	replayBurst = 4
	replayBytes = 16 << 20
)

func (s *Source) replay(ctx context.Context, opts storage.FeedOptions) (storage.Feed, error) {
	if !s.replays.Allow() {
		return nil, storage.OverBudgetError{Revision: opts.Until, Bound: "time"}
	}
	revisions, err := s.history(ctx, opts.After, opts.Until)
	if err == nil {
		err = s.addPrevious(ctx, revisions, opts.After)
	}
	if errors.Is(err, storage.ErrCompacted) {
		// Watchers at later revisions share this replay, and the source may still serve them.
		return nil, storage.CompactedError{Revision: opts.After + 1}
	}
	if err != nil {
		return nil, err
	}
	pipe, _ := storage.NewPipe(ctx)
	pipe.Start(func() error {
		return cmp.Or(pipe.Send(append(revisions, storage.Revision{Number: opts.Until})...), io.EOF)
	})
	return pipe, nil
}

// history returns the revisions in (after, until] that have changes.
func (s *Source) history(ctx context.Context, after, until int64) (revisions []storage.Revision, _ error) {
	w, err := s.watch(ctx, after, shortWatch)
	if err != nil {
		return nil, err
	}
	bytes := 0
	err = w.each(ctx, func(revision storage.Revision) bool {
		if revision.Number > until || len(revision.Changes) == 0 {
			return revision.Number < until
		}
		bytes += len(revision.Changes[0].Key)
		if item := revision.Changes[0].Item; item != nil {
			bytes += item.Size
		}
		// The events of one revision may have come far apart.
		if last := len(revisions) - 1; last >= 0 && revisions[last].Number == revision.Number {
			revisions[last].Changes = append(revisions[last].Changes, revision.Changes...)
		} else {
			revisions = append(revisions, revision)
		}
		return bytes <= replayBytes
	})
	switch {
	case err != nil:
		return nil, err
	case bytes > replayBytes:
		return nil, storage.OverBudgetError{Revision: after + 1, Bound: "bytes"}
	case w.position < until:
		return nil, errors.New("the source has not shown that its history is complete")
	}
	return revisions, nil
}

// addPrevious finds the value that the first change of each key replaced.
func (s *Source) addPrevious(ctx context.Context, revisions []storage.Revision, after int64) error {
	first := map[string]*storage.Change{}
	needsList := false
	for _, revision := range revisions {
		for i, change := range revision.Changes {
			if first[change.Key] == nil {
				first[change.Key] = &revision.Changes[i]
				needsList = needsList || !change.Created
			}
		}
	}
	if !needsList {
		return nil
	}
	_, err := s.Snapshot(ctx, storage.Range{Key: Prefix + "/", Recursive: true}, after, func(item storage.Item) error {
		if change := first[item.Key]; change != nil {
			change.Previous = &item
		}
		return nil
	})
	return err
}
