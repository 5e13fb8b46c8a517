package simulation

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/freshet-io/freshet/storage"
)

// feed is the cache's own, or a replay. The source's lock guards it.
type feed struct {
	*storage.Pipe
	source   *source
	opts     storage.FeedOptions
	position int64
	// cuts and outages are the source's, from when the feed was opened.
	cuts, outages int
}

func (s *source) Follow(ctx context.Context, _ storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := &feed{source: s, opts: opts, position: opts.After}
	if f.isReplay() {
		s.replays++
	} else {
		s.epoch = ctx
	}
	err := s.call(ctx)
	switch {
	case err != nil:
	case opts.After < s.compacted:
		err = storage.CompactedError{Revision: s.compacted}
	case f.isReplay() && s.faults.refusesReplays:
		err = storage.OverBudgetError{Revision: opts.Until, Bound: "time"}
	}
	if err != nil {
		return nil, f.ended(err)
	}
	f.cuts, f.outages = s.cuts, s.outages
	f.Pipe, ctx = storage.NewPipe(ctx)
	f.Start(func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		return f.ended(f.run(ctx))
	})
	return f, nil
}

func (f *feed) isReplay() bool { return f.opts.Until > 0 }

// ended records why a feed has ended, and returns that.
func (f *feed) ended(err error) error {
	s := f.source
	if f.isReplay() {
		s.replayFailed = s.replayFailed || !errors.Is(err, io.EOF) && !errors.Is(err, storage.ErrCompacted)
		return err
	}
	s.lastTrouble = time.Now()
	if errors.Is(err, storage.ErrCompacted) {
		s.rebuildCauses++
	}
	return err
}

// run delivers what it has read even after a cut, as etcd's feed does.
func (f *feed) run(ctx context.Context) (err error) {
	s := f.source
	wantsProgress := f.isReplay()
	for err == nil {
		var revisions []storage.Revision
		switch {
		case f.cuts != s.cuts:
			return errors.New("the feed was cut")
		case s.faults.holdsFeeds:
		case f.position < s.compacted:
			return storage.CompactedError{Revision: s.compacted}
		case f.isReplay() && f.position >= f.opts.Until && !wantsProgress:
			return io.EOF
		default:
			revisions = f.read()
			if len(revisions) == 0 && wantsProgress {
				revisions, wantsProgress = []storage.Revision{{Number: s.timeline.head()}}, false
			}
		}
		changed, dropsProgress := s.changed, s.faults.dropsProgress
		s.unlocked(func() {
			if len(revisions) > 0 {
				err = f.Send(revisions...)
				return
			}
			select {
			case <-changed:
			case <-f.ProgressRequests():
				wantsProgress = wantsProgress || !dropsProgress
			case <-ctx.Done():
				err = ctx.Err()
			}
		})
	}
	return err
}

// read returns the next revision that has changes, or all of them.
func (f *feed) read() (revisions []storage.Revision) {
	s := f.source
	for f.position < s.timeline.head() && (s.batches || len(revisions) == 0) {
		f.position++
		before, after := s.timeline[f.position-1], s.timeline[f.position]
		revision := storage.Revision{Number: f.position, Received: time.Now()}
		for i, id := range ids {
			if before[i] == after[i] {
				continue
			}
			change := storage.Change{Key: prefix + id, Item: s.item(i, after[i]), Created: !before[i].exists()}
			if f.opts.Previous {
				change.Previous = s.item(i, before[i])
			}
			revision.Changes = append(revision.Changes, change)
		}
		if len(revision.Changes) > 0 {
			revisions = append(revisions, revision)
		}
	}
	return revisions
}

// Close can be slow, which keeps an epoch that has ended in place for a while.
func (f *feed) Close() {
	f.Pipe.Close()
	s := f.source
	s.mu.Lock()
	defer s.mu.Unlock()
	if closing := s.faults.closing; closing > 0 {
		s.delay(func() { time.Sleep(closing) })
	}
}

func (f *feed) Broken() bool {
	f.source.mu.Lock()
	defer f.source.mu.Unlock()
	return f.cuts != f.source.cuts || f.Pipe.Broken()
}

func (f *feed) SilentSince() time.Time { return time.Time{} }

func (f *feed) Continues(earlier storage.Feed) bool { return earlier.(*feed).outages == f.outages }
