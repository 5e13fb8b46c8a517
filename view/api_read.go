package view

// This file has the reads that a cache asks of an API.

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/storage"
)

const (
	listPage = 500
	// A watch-list that is silent for so long is given up. Some servers ignore the option, and never send its end.
	watchListPatience = 10 * time.Second
	// watchListRecheck is how long a source's "no" to it is believed.
	watchListRecheck = 10 * time.Minute
)

var errNoWatchList = errors.New("the source has not completed a watch-list")

func (s *apiSource) CompactRevision() int64 { return 0 }

// GetCurrentResourceVersion lists a name that an object is unlikely to have, which is cheap for any server.
func (s *apiSource) GetCurrentResourceVersion(ctx context.Context) (uint64, error) {
	all, err := s.selectAll()
	if err != nil {
		return 0, err
	}
	// With a namespace too, a server reads one key, and scans none.
	all.options = metav1.ListOptions{FieldSelector: "metadata.name=freshet-revision", Limit: 1}
	if s.namespace == "" && s.mapper.namespaced && s.mapper.rename.Namespace.isZero() {
		all.client = s.client.Namespace(metav1.NamespaceDefault)
	}
	list, err := s.page(ctx, all)
	if err != nil {
		return 0, s.readError(ctx, err)
	}
	revision, err := parseRevision(list.GetResourceVersion())
	return uint64(revision), s.mapper.report(ctx, err)
}

func (s *apiSource) Stamps(ctx context.Context, r storage.Range, revision int64, _ bool, visit func(storage.Stamp) error) error {
	return stampsOfSnapshot(ctx, s, r, revision, visit)
}

func (s *apiSource) Snapshot(ctx context.Context, r storage.Range, at int64, visit func(storage.Item) error) (int64, error) {
	part, ok := s.selectRange(r)
	if !ok {
		current, err := s.GetCurrentResourceVersion(ctx)
		return cmp.Or(at, int64(current)), err
	}
	if r.Recursive {
		if err := s.rangeReads.Acquire(ctx, 1); err != nil {
			return 0, err
		}
		defer s.rangeReads.Release(1)
	}
	var items []storage.Item
	collect := func(source *unstructured.Unstructured) {
		if item, ok := s.item(source); ok && present(item) {
			items = append(items, item)
		}
	}
	resourceVersion, err := "", errNoWatchList
	if at == 0 && r.Recursive && time.Now().Unix() >= s.noWatchListUntil.Load() {
		resourceVersion, err = s.watchList(ctx, part, collect)
	}
	if errors.Is(err, errNoWatchList) {
		items = nil
		resourceVersion, err = s.list(ctx, part, at, collect)
	}
	if err != nil {
		return 0, s.readError(ctx, err)
	}
	revision, err := parseRevision(resourceVersion)
	if err != nil {
		return 0, err
	}
	if at != 0 && revision != at {
		return 0, storage.ErrCompacted // This source ignores resourceVersionMatch, so it has no past to read.
	}
	return revision, visitSorted(items, r, visit)
}

// page makes one call of LIST.
func (s *apiSource) page(ctx context.Context, part selection) (*unstructured.UnstructuredList, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := s.reads.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.reads.Release(1)
	return part.client.List(ctx, part.options)
}

// list reads a part in pages, at a revision or, with zero, as it is now.
func (s *apiSource) list(ctx context.Context, part selection, at int64, collect func(*unstructured.Unstructured)) (string, error) {
	part.options.Limit = listPage
	if at != 0 {
		part.options.ResourceVersion = strconv.FormatInt(at, 10)
		part.options.ResourceVersionMatch = metav1.ResourceVersionMatchExact
	}
	for {
		list, err := s.page(ctx, part)
		if err != nil {
			return "", err
		}
		for i := range list.Items {
			collect(new(list.Items[i]))
		}
		if list.GetContinue() == "" {
			return list.GetResourceVersion(), nil
		}
		part.options.Continue = list.GetContinue()
		part.options.ResourceVersion, part.options.ResourceVersionMatch = "", ""
	}
}

// watchList reads a part as it is now. Unless ctx has ended, any failure is errNoWatchList.
func (s *apiSource) watchList(ctx context.Context, part selection, collect func(*unstructured.Unstructured)) (string, error) {
	if err := s.reads.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer s.reads.Release(1)
	call, cancel := context.WithCancel(ctx)
	defer cancel()
	idle := time.AfterFunc(watchListPatience, cancel)
	defer idle.Stop()

	part.options.SendInitialEvents = new(true)
	part.options.AllowWatchBookmarks = true
	part.options.ResourceVersionMatch = metav1.ResourceVersionMatchNotOlderThan
	w, err := part.client.Watch(call, part.options)
	if err == nil {
		defer w.Stop()
		for event := range w.ResultChan() {
			obj, isObject := event.Object.(*unstructured.Unstructured)
			if isObject && event.Type == watch.Bookmark && obj.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true" {
				return obj.GetResourceVersion(), nil
			}
			if !isObject || event.Type != watch.Added {
				break
			}
			collect(obj)
			idle.Reset(watchListPatience)
		}
	}
	// A server that is away or busy has not said no.
	if ctx.Err() == nil && (err == nil || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)) {
		s.noWatchListUntil.Store(time.Now().Add(watchListRecheck).Unix())
	}
	return "", cmp.Or(ctx.Err(), errNoWatchList)
}
