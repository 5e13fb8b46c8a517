package view

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/storage"
)

// origin is a source, after filter and conversion.
type origin interface {
	Snapshot(ctx context.Context, r storage.Range, revision int64, visit func(storage.Item) error) (int64, error)
	Follow(context.Context, storage.Range, storage.FeedOptions) (storage.Feed, error)
	GetCurrentResourceVersion(context.Context) (uint64, error)
	CompactRevision() int64
}

// unused stands for the methods of a backend that a View never makes its cache call.
type unused struct{ storage.Store }

// backend puts an origin behind a cache.
type backend struct {
	origin
	unused
	prefix   string
	features *feature.Checker

	ledger *ledger                                     // if the view makes its own revisions
	lookUp func(ctx context.Context, key string) error // if it can bring one key up to date
}

// Stamps costs a whole snapshot, because only an object tells whether its key belongs.
func (b *backend) Stamps(ctx context.Context, r storage.Range, revision int64, _ bool, visit func(storage.Stamp) error) error {
	_, err := b.Snapshot(ctx, r, revision, func(item storage.Item) error {
		item.Doubtful = item.Retry != nil
		return visit(item.Stamp)
	})
	return err
}

// GetList answers what the cache cannot.
func (b *backend) GetList(ctx context.Context, key string, opts apistorage.ListOptions, list runtime.Object) error {
	req, err := request.ParseList(b.prefix, key, opts)
	if err != nil {
		return err
	}
	var page request.Page
	var at int64
	if req.Exact {
		at = req.Revision
	}
	pred, last := opts.Predicate, ""
	page.Revision, err = b.Snapshot(ctx, req.Range, at, func(item storage.Item) error {
		switch {
		case item.Key < req.From:
		case item.Err != nil:
			return apistorage.NewInternalError(item.Err)
		case pred.Limit > 0 && int64(len(page.Objects)) == pred.Limit:
			page.LastKey = last
			page.Remaining++
		default:
			if matches, err := pred.Matches(item.Object); !matches {
				return err
			}
			page.Objects, last = append(page.Objects, item.Object), item.Key
		}
		return nil
	})
	switch {
	case errors.Is(err, storage.ErrCompacted):
		return req.Expired()
	case errors.Is(err, storage.ErrFutureRevision) || err == nil && page.Revision < req.Revision:
		return request.TooLarge(req.Revision, page.Revision)
	case err != nil:
		return err
	}
	return req.Fill(list, page, pred)
}
