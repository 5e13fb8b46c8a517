package engine

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/storage"
)

// snapshotLister is the fallback of an engine that was given none. Each list
// costs it a snapshot of the list's range.
type snapshotLister struct {
	source storage.Source
	prefix string
}

func (l snapshotLister) GetList(ctx context.Context, key string, opts apistorage.ListOptions, list runtime.Object) error {
	req, err := request.ParseList(l.prefix, key, opts)
	if err != nil {
		return err
	}
	page, err := l.page(ctx, req, opts.Predicate)
	switch {
	case errors.Is(err, storage.ErrCompacted):
		return req.Expired()
	case errors.Is(err, storage.ErrFutureRevision), err == nil && page.Revision < req.Revision:
		return request.TooLarge(req.Revision, page.Revision)
	case err != nil:
		return err
	}
	return req.Fill(list, page, opts.Predicate)
}

func (l snapshotLister) page(ctx context.Context, req request.List, pred apistorage.SelectionPredicate) (page request.Page, err error) {
	var at int64
	if req.Exact {
		at = req.Revision
	}
	var lastKey string
	restricted := request.IsRestricted(pred)
	page.Revision, err = l.source.Snapshot(ctx, req.Range, at, func(item storage.Item) error {
		full := pred.Limit > 0 && int64(len(page.Objects)) == pred.Limit
		switch {
		case item.Key < req.From:
			return nil
		case item.Err != nil && restricted:
			return apistorage.NewInternalError(errHidden)
		case item.Err != nil:
			return apistorage.NewInternalError(item.Err)
		case full && !restricted:
			page.LastKey = lastKey
			page.Remaining++
			return nil
		}
		matches, err := request.Matches(pred, item.Object)
		switch {
		case matches && full:
			page.LastKey = lastKey
		case matches:
			page.Objects = append(page.Objects, item.Object)
			lastKey = item.Key
		}
		return err
	})
	return page, err
}
