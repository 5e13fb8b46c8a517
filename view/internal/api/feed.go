package api

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/source"
)

// watchLifetime is how long the source is asked to keep one watch open. One that
// outlasts it by source.CallTimeout is taken for dead.
const watchLifetime = 10 * time.Minute

var errWatchEnded = errors.New("the source has ended the watch")

// Follow opens a feed of the whole view.
//
// It ends with its watch, so that the cache compares itself with the source. Nothing else
// would show a restore: client-go ends a watch without an error when its connection breaks.
func (s *Source) Follow(ctx context.Context, _ storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	if opts.Until > 0 {
		return s.replay(ctx, opts)
	}
	began := time.Now()
	w, err := s.watch(ctx, opts.After, watchLifetime)
	if err != nil {
		return nil, err
	}
	f := &feed{source: s, position: opts.After}
	f.Pipe, ctx = storage.NewPipe(ctx)
	context.AfterFunc(ctx, w.cancel)
	f.Start(func() error {
		defer s.lastSync.Watching()()
		proofs := group.New()
		defer proofs.Close()
		proofs.Go(func(ctx context.Context) { f.answerProgressRequests(ctx, proofs) })
		var failure error
		err := w.each(ctx, func(revision storage.Revision) bool {
			failure = f.pass(revision, w)
			return failure == nil
		})
		if lasted := time.Since(began); err == nil && lasted >= watchLifetime && lasted < watchLifetime+source.CallTimeout {
			f.timedOut = time.Now()
		}
		return cmp.Or(err, failure, ctx.Err(), errWatchEnded)
	})
	return f, nil
}

// feed takes each revision from the watch that brings it first: its own, or that of a proof. It has timedOut set before it ends.
type feed struct {
	*storage.Pipe
	source *Source
	// timedOut is zero, unless the source ended the watch at the time that it was asked to.
	timedOut time.Time

	mu sync.Mutex
	// position is the last revision that has been sent.
	position int64
	// changedAt is the last one that had changes, and changes is their number.
	changedAt int64
	changes   int
}

// pass sends a revision, unless another watch has. If a revision turns out to have more changes
// than were sent, it is sent all the same, so that the cache notices and is rebuilt.
func (f *feed) pass(revision storage.Revision, from *apiWatch) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	hasMore := revision.Number <= from.position || revision.Number == f.changedAt && len(revision.Changes) > f.changes
	if revision.Number <= f.position && !hasMore {
		return nil
	}
	if len(revision.Changes) > 0 {
		f.changedAt, f.changes = revision.Number, len(revision.Changes)
	}
	f.position = max(f.position, revision.Number)
	return f.Send(revision)
}

var _ storage.MonitoredFeed = (*feed)(nil)

// Continues holds if the earlier watch has only just run its course.
func (f *feed) Continues(earlier storage.Feed) bool {
	last, ok := earlier.(*feed)
	return ok && time.Since(last.timedOut) < time.Second
}

func (f *feed) SilentSince() time.Time { return time.Time{} }
