package api

// This file has the reads that a cache asks of an API, to fill and to compare itself.

import (
	"cmp"
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/metadata"
	"github.com/freshet-io/freshet/view/internal/source"
)

const (
	listPage = 500
	// A watch-list is given up once it has brought no initial event for so long. Some servers ignore the option, and never send its end.
	watchListTimeout = 10 * time.Second
	// refusalLifetime is how long a source's "no" to a watch-list or a GET is believed.
	refusalLifetime = 10 * time.Minute
)

var errNoWatchList = errors.New("the source has not completed a watch-list")

// CompactRevision implements storage.Source.
func (s *Source) CompactRevision() int64 { return 0 }

// GetCurrentResourceVersion lists one name, which is cheap for any server.
func (s *Source) GetCurrentResourceVersion(ctx context.Context) (uint64, error) {
	part, err := s.selectAll()
	if err != nil {
		return 0, err
	}
	// The view's role may be limited to its one name.
	part.options = metav1.ListOptions{FieldSelector: "metadata.name=" + cmp.Or(s.name, "freshet-revision"), Limit: 1}
	// With a namespace too, a server reads one key, and scans none.
	if s.namespace == "" && (s.hasNamespaces.Load() || s.mapper.Namespaced && s.mapper.Rename.Namespace.IsZero()) {
		part.namespace = metav1.NamespaceDefault
	}
	read, err := s.page(ctx, part, false)
	return uint64(read.Revision), err
}

// Stamps reads the objects only for their checksums. It is for the whole view.
func (s *Source) Stamps(ctx context.Context, r storage.Range, opts storage.StampOptions, visit func(storage.Stamp) error) error {
	all, err := s.selectAll()
	if err != nil {
		return err
	}
	all.options.Limit = listPage
	_, err = s.eachPage(ctx, all.at(opts.Revision), opts.Checksums, func(page metadata.Page) (bool, error) {
		return true, source.VisitSorted(page.Items, r, func(item storage.Item) error { return visit(item.Stamp) })
	})
	return err
}

// Snapshot is for the whole view.
func (s *Source) Snapshot(ctx context.Context, r storage.Range, at int64, visit func(storage.Item) error) (int64, error) {
	all, err := s.selectAll()
	if err != nil {
		return 0, err
	}
	read, err := metadata.Page{}, errNoWatchList
	if at == 0 && time.Now().Unix() >= s.noWatchListUntil.Load() {
		read, err = s.watchList(ctx, all)
	}
	if errors.Is(err, errNoWatchList) {
		all.options.Limit = listPage
		read, err = s.gather(ctx, all.at(at), true, func(string) bool { return false })
	}
	if err != nil {
		return 0, err
	}
	return read.Revision, source.VisitSorted(read.Items, r, visit)
}

// watchList reads a part as it is now. Unless ctx has ended, any failure of the call is errNoWatchList.
func (s *Source) watchList(ctx context.Context, part selection) (read metadata.Page, err error) {
	call, cancel := context.WithCancel(ctx)
	defer cancel()
	idle := time.AfterFunc(watchListTimeout, cancel)
	defer idle.Stop()

	// An object from after this revision may be a live event of a plain watch, so it is no sign of progress.
	began, err := s.GetCurrentResourceVersion(ctx)
	if err != nil {
		return read, err
	}
	part.options.SendInitialEvents = new(true)
	part.options.AllowWatchBookmarks = true
	part.options.ResourceVersionMatch = metav1.ResourceVersionMatchNotOlderThan
	w, err := s.client.watch(call, part)
	if err == nil {
		defer w.Stop()
		for event := range w.ResultChan() {
			obj, isObject := event.Object.(*unstructured.Unstructured)
			if isObject && event.Type == watch.Bookmark && obj.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true" {
				read.Revision, err = parseRevision(obj.GetResourceVersion())
				return read, err
			}
			if !isObject || event.Type != watch.Added {
				break
			}
			read.Items = s.appendItem(read.Items, obj)
			if revision, _ := parseRevision(obj.GetResourceVersion()); revision <= int64(began) {
				idle.Reset(watchListTimeout)
			}
		}
	}
	// A server that is away or busy has not said no.
	if ctx.Err() == nil && (err == nil || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)) {
		s.noWatchListUntil.Store(time.Now().Add(refusalLifetime).Unix())
	}
	return metadata.Page{}, cmp.Or(ctx.Err(), errNoWatchList)
}
