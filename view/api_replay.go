package view

// This file reads an API's history, for the watches that resume from before the cache's start.

import (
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
	// replayLifetime is short, because only a bookmark can show that the history is
	// complete, and a server sends one two seconds before a watch ends.
	replayLifetime = 3 * time.Second
)

func (s *apiSource) replay(ctx context.Context, opts storage.FeedOptions) (storage.Feed, error) {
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
	f := &apiFeed{out: make(chan []storage.Revision, 1), err: io.EOF, cancel: func() {}}
	f.out <- append(revisions, storage.Revision{Number: opts.Until})
	close(f.out)
	return f, nil
}

// history returns the revisions in (after, until] that have changes.
func (s *apiSource) history(ctx context.Context, after, until int64) (revisions []storage.Revision, _ error) {
	w, err := s.watch(ctx, after, replayLifetime)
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
		// An API sends the changes of one revision as events of their own.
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

// addPrevious finds the value that each change replaced, and drops the changes that the view does not see.
func (s *apiSource) addPrevious(ctx context.Context, revisions []storage.Revision, after int64) error {
	last := map[string]*storage.Item{}
	needsList := false
	for _, revision := range revisions {
		for _, change := range revision.Changes {
			_, seen := last[change.Key]
			needsList = needsList || !seen && !change.Created
			last[change.Key] = nil
		}
	}
	if needsList {
		_, err := s.Snapshot(ctx, storage.Range{Key: apiPrefix + "/", Recursive: true}, after, func(item storage.Item) error {
			if _, changes := last[item.Key]; changes {
				last[item.Key] = &item
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	for i, revision := range revisions {
		revisions[i].Changes = nil
		for _, change := range revision.Changes {
			change.Previous = last[change.Key]
			change.Created = change.Previous == nil
			last[change.Key] = change.Item
			if change.Item != nil || change.Previous != nil {
				revisions[i].Changes = append(revisions[i].Changes, change)
			}
		}
	}
	return nil
}
