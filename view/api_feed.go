package view

import (
	"cmp"
	"context"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/storage"
)

const (
	// watchLifetime is how long the source is asked to keep one watch open. One that
	// outlasts it by callTimeout is taken for dead.
	watchLifetime = 5 * time.Minute
	// reopenEvery is the least time from one watch to the next.
	reopenEvery = time.Second
)

// Follow opens a feed of the whole view. A live one does not know whether a key existed before.
func (s *apiSource) Follow(ctx context.Context, _ storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	if opts.Until > 0 {
		return s.replay(ctx, opts)
	}
	f := &apiFeed{out: make(chan []storage.Revision)}
	ctx, f.cancel = context.WithCancel(ctx)
	w, err := s.watch(ctx, opts.After, watchLifetime)
	if err != nil {
		f.cancel()
		return nil, err
	}
	go func() {
		defer close(f.out)
		f.err = s.follow(ctx, w, f.out)
	}()
	return f, nil
}

// follow goes on with a new watch whenever the source ends one in good order.
func (s *apiSource) follow(ctx context.Context, w *apiWatch, out chan<- []storage.Revision) error {
	for {
		began := time.Now()
		ended := s.currency.watch()
		err := w.each(ctx, func(revision storage.Revision) bool {
			select {
			case out <- []storage.Revision{revision}:
			case <-ctx.Done():
			}
			return ctx.Err() == nil
		})
		ended()
		if err != nil || !group.Sleep(ctx, reopenEvery-time.Since(began)) {
			return cmp.Or(err, ctx.Err())
		}
		w, err = s.resume(ctx, w.position)
		if err != nil {
			return err
		}
	}
}

// resume fails if the source is away or has gone back, so that the cache compares itself with it. The watch
// alone would not show that: client-go ends one without an error when its connection breaks, or is never made.
func (s *apiSource) resume(ctx context.Context, position int64) (*apiWatch, error) {
	current, err := s.GetCurrentResourceVersion(ctx)
	if err != nil {
		return nil, err
	}
	if int64(current) < position {
		return nil, storage.ErrFutureRevision
	}
	return s.watch(ctx, position, watchLifetime)
}

// apiWatch is one watch of the source. One goroutine owns it, and must call each once.
type apiWatch struct {
	source *apiSource
	events watch.Interface
	cancel context.CancelFunc
	// position is the last revision that it has passed on.
	position int64
}

func (s *apiSource) watch(ctx context.Context, after int64, lifetime time.Duration) (*apiWatch, error) {
	all, err := s.selectAll()
	if err != nil {
		return nil, err
	}
	all.options.ResourceVersion = strconv.FormatInt(after, 10)
	all.options.AllowWatchBookmarks = true
	all.options.TimeoutSeconds = new(int64(lifetime.Seconds()))
	call, cancel := context.WithTimeout(ctx, lifetime+min(lifetime, callTimeout))
	opening := time.AfterFunc(callTimeout, cancel)
	defer opening.Stop()
	events, err := all.client.Watch(call, all.options)
	if err != nil {
		cancel()
		return nil, s.readError(ctx, err)
	}
	return &apiWatch{source: s, events: events, cancel: cancel, position: after}, nil
}

// each passes on a revision for each event, until the watch ends or visit reports false.
func (w *apiWatch) each(ctx context.Context, visit func(storage.Revision) bool) error {
	defer w.cancel()
	defer w.events.Stop()
	for event := range w.events.ResultChan() {
		source, isObject := event.Object.(*unstructured.Unstructured)
		if !isObject || event.Type == watch.Error {
			return w.source.readError(ctx, apierrors.FromObject(event.Object))
		}
		number, err := parseRevision(source.GetResourceVersion())
		if err != nil {
			return w.source.mapper.report(ctx, err)
		}
		w.position = max(w.position, number)
		if !visit(storage.Revision{Number: number, Changes: w.source.changes(event.Type, source), Received: time.Now()}) {
			break
		}
	}
	return nil
}

// changes returns none for an event that can only be progress to the view.
func (s *apiSource) changes(kind watch.EventType, source *unstructured.Unstructured) []storage.Change {
	id, ok := s.mapper.servedID(idOf(source))
	if kind == watch.Bookmark || !ok {
		return nil
	}
	change := storage.Change{Key: objectKey(apiPrefix, id), Created: kind == watch.Added}
	if kind == watch.Deleted {
		return []storage.Change{change}
	}
	if item, _ := s.item(source); present(item) {
		change.Item = &item
	}
	return []storage.Change{change}
}

// apiFeed has its error set before its channel is closed.
type apiFeed struct {
	out    chan []storage.Revision
	err    error
	cancel context.CancelFunc
}

func (f *apiFeed) Revisions() <-chan []storage.Revision { return f.out }
func (f *apiFeed) Err() error                           { return f.err }

// RequestProgress does nothing, as an API takes no such request.
func (f *apiFeed) RequestProgress() {}

func (f *apiFeed) Close() {
	f.cancel()
	for range f.out { // This waits until its goroutine has ended.
	}
}
