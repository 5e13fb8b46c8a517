// Package store is a view's source that is stored in Freshet.
package store

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/source"
)

// Freshet is one of Freshet's stores, with a cache or without.
type Freshet interface {
	Source() storage.Source
	Features() *feature.Checker
	ResourcePrefix() string
}

// Open does not wait for the store.
func Open[S runtime.Object](stored Freshet, m *source.Mapper[S]) source.Opened {
	prefix := strings.TrimSuffix(stored.ResourcePrefix(), "/")
	reportsProgress := func() bool {
		status, _ := stored.Features().RequestWatchProgress()
		return status.State != feature.Unsupported
	}
	return source.Opened{
		Source: &derived[S]{stored.Source(), m, prefix}, Prefix: prefix, Features: stored.Features(),
		Counter: source.Counter{Etcd: stored.Features()}, ReportsProgress: reportsProgress,
	}
}

// derived is a store as seen through a mapper.
type derived[S runtime.Object] struct {
	storage.Source
	mapper *source.Mapper[S]
	prefix string
}

// item returns nil for none, and for one that is excluded. What cannot be read
// may belong to the view, so it stays.
func (d *derived[S]) item(stored *storage.Item) *storage.Item {
	if stored == nil {
		return nil
	}
	id, inView := d.mapper.ServedID(source.IDOfKey(d.prefix, stored.Key))
	if !inView {
		return nil
	}
	item := *stored
	item.Key = source.Key(d.prefix, id)
	item.Digest = 0
	if item.Err != nil {
		klog.ErrorS(monitor.ForLog(item.Err), "An object cannot be read", "resource", d.mapper.Resource, "key", item.Key)
		item.Retry = d.retry(*stored, item.Stamp)
		return &item
	}
	served := d.mapper.Admit(d.mapper.ServeAt(d.prefix, id, item.Object))
	if !source.Present(served) {
		return nil
	}
	item.Object, item.Err = served.Object, served.Err
	if item.Err == nil {
		item.Err = request.Versioner.UpdateObject(item.Object, uint64(item.Revision))
	}
	return &item
}

// retry returns a bad item's Retry, as seen through the mapper.
func (d *derived[S]) retry(bad storage.Item, served storage.Stamp) func(context.Context) storage.Item {
	if bad.Retry == nil {
		return nil
	}
	return func(ctx context.Context) storage.Item {
		again := bad.Retry(ctx)
		if healed := d.item(&again); healed != nil {
			return *healed
		}
		return storage.Item{Stamp: served, Err: fmt.Errorf("%s turns out to be excluded: %w", bad.Key, storage.ErrWithdrawn)}
	}
}

func (d *derived[S]) Snapshot(ctx context.Context, r storage.Range, at int64, visit func(storage.Item) error) (int64, error) {
	if d.mapper.Rename.IsZero() {
		return d.visit(ctx, r, at, visit)
	}
	scope, ok := d.mapper.SourceScope(d.prefix, r)
	if !ok {
		current, err := d.GetCurrentResourceVersion(ctx)
		return cmp.Or(at, int64(current)), err
	}
	var items []storage.Item
	revision, err := d.visit(ctx, storage.Range{Key: source.Key(d.prefix, scope), Recursive: scope.Name == ""}, at, func(item storage.Item) error {
		items = append(items, item)
		return nil
	})
	if err != nil {
		return 0, err
	}
	return revision, source.VisitSorted(items, r, visit)
}

// visit takes a range of the store, and keeps the store's order.
func (d *derived[S]) visit(ctx context.Context, r storage.Range, at int64, visit func(storage.Item) error) (int64, error) {
	return d.Source.Snapshot(ctx, r, at, func(stored storage.Item) error {
		if item := d.item(&stored); item != nil {
			return visit(*item)
		}
		return nil
	})
}

// Stamps costs a whole snapshot, because only an object tells whether its key belongs.
func (d *derived[S]) Stamps(ctx context.Context, r storage.Range, opts storage.StampOptions, visit func(storage.Stamp) error) error {
	began, stored := time.Now(), &metered{Source: d.Source}
	defer func() {
		stored.work.Took = time.Since(began)
		d.ChargeComparison(stored.work)
	}()
	return source.StampsOfSnapshot(ctx, &derived[S]{stored, d.mapper, d.prefix}, r, opts.Revision, visit)
}

// metered counts what its snapshots read, which may be far more than the view keeps.
type metered struct {
	storage.Source
	work storage.Work
}

func (m *metered) Snapshot(ctx context.Context, r storage.Range, at int64, visit func(storage.Item) error) (int64, error) {
	return m.Source.Snapshot(ctx, r, at, func(item storage.Item) error {
		m.work.Keys++
		m.work.Bytes += int64(item.Size)
		return visit(item)
	})
}

// MayCompare and ChargeComparison pass on the budget of a store without a cache. One with a cache is read from memory.
func (d *derived[S]) MayCompare() bool {
	budgeted, ok := d.Source.(storage.BudgetedSource)
	return !ok || budgeted.MayCompare()
}

func (d *derived[S]) ChargeComparison(work storage.Work) {
	if budgeted, ok := d.Source.(storage.BudgetedSource); ok {
		budgeted.ChargeComparison(work)
	}
}

// Follow is for the whole view. Its changes are upserts, as only the cache knows whether an object enters the view.
func (d *derived[S]) Follow(ctx context.Context, r storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	stored, err := d.Source.Follow(ctx, r, opts)
	if err != nil {
		return nil, err
	}
	pipe, _ := storage.NewPipe(ctx)
	pipe.Start(func() error {
		for revisions := range stored.Revisions() {
			for i := range revisions {
				revisions[i].Changes = d.changes(revisions[i].Changes)
			}
			if err := pipe.Send(revisions...); err != nil {
				return err
			}
		}
		return stored.Err()
	})
	return derivedFeed{pipe, stored}, nil
}

func (d *derived[S]) changes(stored []storage.Change) (served []storage.Change) {
	for _, change := range stored {
		if id, inView := d.mapper.ServedID(source.IDOfKey(d.prefix, change.Key)); inView {
			served = append(served, storage.Change{Key: source.Key(d.prefix, id), Item: d.item(change.Item), Previous: d.item(change.Previous), Upsert: true})
		}
	}
	return served
}

type derivedFeed struct {
	*storage.Pipe
	stored storage.Feed
}

func (f derivedFeed) RequestProgress() { f.stored.RequestProgress() }

func (f derivedFeed) Broken() bool { return f.stored.Broken() }

func (f derivedFeed) Close() {
	f.stored.Close()
	f.Pipe.Close()
}
