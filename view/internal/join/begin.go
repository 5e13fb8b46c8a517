package join

// This file fills a view that has the host's revisions: at the start, and after a gap.

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
)

// begin fills the store as of one revision before the newest that any source has. The events of the newest revision
// then enter the history, so a watch that broke between two of them can resume.
func (e *Engine) begin(ctx context.Context) error {
	start, gaps, err := e.rewind(ctx)
	if err != nil {
		return err
	}
	if err := e.superviseUntil(ctx, func() bool { return e.complete() >= start || e.gaps != gaps }); err != nil {
		return err
	}
	// unlessGap makes a change only if no step has been lost since the rewind.
	unlessGap := func(change func()) error {
		err := errGap
		e.update(func() {
			if e.gaps == gaps {
				change()
				err = nil
			}
		})
		return err
	}
	err = unlessGap(func() {
		for _, in := range e.inputs {
			for in.applied.next != nil && in.applied.next.revision < start {
				in.applied = in.applied.next
			}
		}
		e.revision, e.oldest = start-1, start
		e.refill()
	})
	if err != nil {
		return err
	}
	// The cache must be filled before the store moves on.
	for !e.cache.Current().Live() {
		if !group.Sleep(ctx, time.Millisecond) {
			return ctx.Err()
		}
	}
	return unlessGap(func() { e.hasGap = false })
}

// rewind returns the newest revision of any source, and moves each input to just before that revision.
func (e *Engine) rewind(ctx context.Context) (start int64, gaps int, _ error) {
	snapshots, before := make([]*cache.Snapshot, len(e.inputs)), make([]*index.State, len(e.inputs))
	for i, in := range e.inputs {
		if snapshots[i] = in.cache().Current(); !snapshots[i].Ready() {
			return 0, 0, errGap
		}
		start, before[i] = max(start, snapshots[i].Revision), snapshots[i].State
	}
	reads, ctx := errgroup.WithContext(ctx)
	for i, in := range e.inputs {
		// Without joins, one write changes one object.
		if snapshots[i].Revision == start && start > 1 && (e.Many || e.ConvertsJoined) {
			reads.Go(func() (err error) {
				before[i], err = in.stateBefore(ctx, snapshots[i])
				return err
			})
		}
	}
	if err := reads.Wait(); err != nil {
		return 0, 0, err
	}
	e.update(func() {
		for i, in := range e.inputs {
			in.jump(snapshots[i], before[i], min(snapshots[i].Revision, start-1))
			in.applied, in.wanted = in.head, start
			if keys := in.differences(snapshots[i].State); len(keys) > 0 {
				in.push(&step{revision: start, state: snapshots[i].State, keys: keys})
			}
		}
		e.order, e.hasGap, gaps = onHost, true, e.gaps
	})
	return start, gaps, nil
}

// stateBefore returns a source as it was one revision before a snapshot.
func (in *input) stateBefore(ctx context.Context, s *cache.Snapshot) (*index.State, error) {
	if state := s.StateAt(s.Revision - 1); state != nil {
		return state, nil
	}
	if state, err := in.undoLast(ctx, s); err == nil {
		return state, nil
	}
	// A host that has just started has no history to watch.
	state, _, err := in.cache().Origin.Read(ctx, in.root(), s.Revision-1)
	if errors.Is(err, storage.ErrCompacted) {
		return s.State, nil
	}
	return state, err
}

// undoLast asks the source only for the events of the snapshot's revision.
func (in *input) undoLast(ctx context.Context, s *cache.Snapshot) (*index.State, error) {
	subscription := s.Subscribe(s.Revision-1, in.root(), nil, func() {})
	defer subscription.Close()
	read, err := subscription.Next(ctx, nil)
	if err != nil || len(read.Records) == 0 || read.Records[0].Revision != s.Revision {
		return s.State, err
	}
	tree := index.NewBuilder()
	for entry := range s.State.All(in.root(), "") {
		tree.Set(entry.Key, entry)
	}
	for _, change := range read.Records[0].Changes {
		tree.Set(change.Key, change.Old)
	}
	return tree.Freeze(), nil
}
