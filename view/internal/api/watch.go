package api

// This file turns the events of one watch into whole revisions.

import (
	"context"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/source"
)

const (
	// sameRevisionGap is how long a deletion waits for more of its revision. When a
	// lease expires, an API sends the deletions of one revision as events of their own.
	sameRevisionGap = 50 * time.Millisecond
	// shortWatch is the shortest lifetime that brings a bookmark: a server sends one two seconds before a watch ends.
	shortWatch = 3 * time.Second
)

// apiWatch is one watch of the source. One goroutine owns it, and must call each once.
type apiWatch struct {
	original *Source
	events   watch.Interface
	cancel   context.CancelFunc
	// after is the revision that it has started from, and position the last one that has been visited.
	after, position int64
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
	return &apiWatch{original: s, events: events, cancel: cancel, after: after, position: after}, nil
}

// each passes on whole revisions, until the watch ends or visit reports false.
func (w *apiWatch) each(ctx context.Context, visit func(storage.Revision) bool) error {
	defer w.cancel()
	defer w.events.Stop()
	// partial may have more events to come, so it is dropped if the watch ends.
	var partial *storage.Revision
	pass := func(revision storage.Revision) bool {
		partial = nil
		more := visit(revision)
		w.position = max(w.position, revision.Number)
		return more
	}
	for {
		event, open, inTime := w.next(partial != nil)
		if !inTime {
			if !pass(*partial) {
				return nil
			}
			continue
		}
		if !open {
			return nil
		}
		revision, err := w.original.revisionOf(ctx, event)
		if err == nil && event.Type != watch.Bookmark && revision.Number == w.position {
			w.original.sharesRevisions.Store(true)
		}
		switch {
		case err != nil:
			return err
		case revision.Number == w.after: // A joined view repeats the events of that revision.
		case partial != nil && partial.Number == revision.Number:
			partial.Changes = append(partial.Changes, revision.Changes...)
		case partial != nil && !pass(*partial):
			return nil
		case event.Type == watch.Deleted || event.Type != watch.Bookmark && w.original.sharesRevisions.Load():
			partial = &revision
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
