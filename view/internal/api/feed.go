package api

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/source"
)

const (
	// watchLifetime is how long the source is asked to keep one watch open. One that
	// outlasts it by source.CallTimeout is taken for dead.
	watchLifetime = 10 * time.Minute
	// sameRevisionGap is how long a deletion waits for more of its revision. When a
	// lease expires, an API sends the deletions of one revision as events of their own.
	sameRevisionGap = 50 * time.Millisecond
)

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
	f := &feed{}
	f.Pipe, ctx = storage.NewPipe(ctx)
	context.AfterFunc(ctx, w.cancel)
	f.Start(func() error {
		defer s.lastSync.Watching()()
		var failure error
		err := w.each(ctx, func(revision storage.Revision) bool {
			failure = f.Send(revision)
			return failure == nil
		})
		if lasted := time.Since(began); err == nil && lasted >= watchLifetime && lasted < watchLifetime+source.CallTimeout {
			f.timedOut = time.Now()
		}
		return cmp.Or(err, failure, ctx.Err(), errWatchEnded)
	})
	return f, nil
}

// apiWatch is one watch of the source. One goroutine owns it, and must call each once.
type apiWatch struct {
	original *Source
	events   watch.Interface
	cancel   context.CancelFunc
	// position is the last revision that it has passed on.
	position int64
}

func (s *Source) watch(ctx context.Context, after int64, lifetime time.Duration) (*apiWatch, error) {
	all, err := s.selectAll()
	if err != nil {
		return nil, err
	}
	all.options.ResourceVersion = strconv.FormatInt(after, 10)
	all.options.AllowWatchBookmarks = true
	all.options.TimeoutSeconds = new(int64(lifetime.Seconds()))
	call, cancel := context.WithTimeout(ctx, lifetime+min(lifetime, source.CallTimeout))
	opening := time.AfterFunc(source.CallTimeout, cancel)
	defer opening.Stop()
	events, err := s.client.watch(call, all)
	if err != nil {
		cancel()
		return nil, s.readError(ctx, err)
	}
	return &apiWatch{original: s, events: events, cancel: cancel, position: after}, nil
}

// each passes on whole revisions, until the watch ends or visit reports false.
func (w *apiWatch) each(ctx context.Context, visit func(storage.Revision) bool) error {
	defer w.cancel()
	defer w.events.Stop()
	// deletions is dropped if the watch ends, as its revision may have more.
	var deletions *storage.Revision
	pass := func(revision storage.Revision) bool {
		deletions = nil
		w.position = max(w.position, revision.Number)
		return visit(revision)
	}
	for {
		event, open, inTime := w.next(deletions != nil)
		if !inTime {
			if !pass(*deletions) {
				return nil
			}
			continue
		}
		if !open {
			return nil
		}
		revision, err := w.original.revisionOf(ctx, event)
		switch {
		case err != nil:
			return err
		case deletions != nil && deletions.Number == revision.Number:
			deletions.Changes = append(deletions.Changes, revision.Changes...)
		case deletions != nil && !pass(*deletions):
			return nil
		case event.Type == watch.Deleted:
			deletions = &revision
		case !pass(revision):
			return nil
		}
	}
}

// next waits for an event or, if it is in a hurry, for no longer than sameRevisionGap.
func (w *apiWatch) next(hurry bool) (event watch.Event, open, inTime bool) {
	var gap <-chan time.Time
	if hurry {
		gap = time.After(sameRevisionGap)
	}
	select {
	case event, open = <-w.events.ResultChan():
		return event, open, true
	case <-gap:
		return event, true, false
	}
}

func (s *Source) revisionOf(ctx context.Context, event watch.Event) (storage.Revision, error) {
	original, isObject := event.Object.(*unstructured.Unstructured)
	if !isObject || event.Type == watch.Error {
		return storage.Revision{}, s.readError(ctx, apierrors.FromObject(event.Object))
	}
	number, err := parseRevision(original.GetResourceVersion())
	return storage.Revision{Number: number, Changes: s.changes(event.Type, original), Received: time.Now()}, s.mapper.Report(ctx, err)
}

// changes returns none for an event that can only be progress to the view.
func (s *Source) changes(kind watch.EventType, original *unstructured.Unstructured) []storage.Change {
	id, ok := s.mapper.ServedID(source.IDOf(original))
	if kind == watch.Bookmark || !ok {
		return nil
	}
	change := storage.Change{Key: source.Key(Prefix, id), Created: kind == watch.Added, Upsert: true}
	if kind == watch.Deleted {
		return []storage.Change{change}
	}
	if item, _ := s.item(original); source.Present(item) {
		change.Item = &item
	}
	return []storage.Change{change}
}

// feed has timedOut set before it ends.
type feed struct {
	*storage.Pipe
	// timedOut is zero, unless the source ended the watch at the time that it was asked to.
	timedOut time.Time
}

var _ storage.MonitoredFeed = (*feed)(nil)

// Continues holds if the earlier watch has only just run its course.
func (f *feed) Continues(earlier storage.Feed) bool {
	last, ok := earlier.(*feed)
	return ok && time.Since(last.timedOut) < time.Second
}

func (f *feed) SilentSince() time.Time { return time.Time{} }
