package view

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/engine"
	"github.com/freshet-io/freshet/storage"
)

// FromStore derives a view from a resource that is stored in Freshet. For a
// registry.Store s, store is s.Storage.Storage. Convert must keep each object's
// name and namespace, unless the view has a Rename.
//
// The view has etcd's revisions, so a watch resumes on any server and after a
// restart, and a consistent read has every write that came before it. It serves
// and refuses watch-lists as the store does.
//
// It keeps an etcd watch of its own on the resource, and reads and decodes all
// of it at start, after each reconnect and compaction, and about every five minutes.
func FromStore[S runtime.Object](store storage.Store) Source[S] {
	return Source[S]{func(m *mapper[S], _ *group.Group) (*origin, error) {
		etcd, ok := etcdBelow(store)
		if !ok {
			return nil, fmt.Errorf("a %T is no Freshet store; FromRegistry works on any storage", store)
		}
		prefix := strings.TrimSuffix(etcd.ResourcePrefix(), "/")
		return &origin{source: &derived[S]{etcd, m, prefix}, prefix: prefix, features: etcd.Features()}, nil
	}}
}

type etcdStore interface {
	storage.Backend
	Features() *feature.Checker
	ResourcePrefix() string
}

// etcdBelow returns Freshet's etcd store, which may be behind a cache.
func etcdBelow(store storage.Store) (etcdStore, bool) {
	if cache, ok := store.(interface{ Backend() storage.Backend }); ok {
		store = cache.Backend()
	}
	etcd, ok := store.(etcdStore)
	return etcd, ok
}

// derived is a store as seen through a mapper.
type derived[S runtime.Object] struct {
	engine.Source
	mapper *mapper[S]
	prefix string
}

// item returns nil for none, and for one that is excluded. What cannot be read
// may belong to the view, so it stays.
func (d *derived[S]) item(stored *storage.Item) *storage.Item {
	if stored == nil {
		return nil
	}
	id, inView := d.mapper.servedID(idOfKey(d.prefix, stored.Key))
	if !inView {
		return nil
	}
	item := *stored
	item.Key = objectKey(d.prefix, id)
	item.Digest = 0
	if item.Err != nil {
		item.Retry = d.retry(*stored, item.Stamp)
		return &item
	}
	served := d.mapper.serveAt(d.prefix, id, item.Object)
	if !present(served) {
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
	if d.mapper.rename.isZero() {
		return d.visit(ctx, r, at, visit)
	}
	scope, ok := d.mapper.sourceScope(d.prefix, r)
	if !ok {
		current, err := d.GetCurrentResourceVersion(ctx)
		return cmp.Or(at, int64(current)), err
	}
	var items []storage.Item
	revision, err := d.visit(ctx, storage.Range{Key: objectKey(d.prefix, scope), Recursive: scope.Name == ""}, at, func(item storage.Item) error {
		items = append(items, item)
		return nil
	})
	if err != nil {
		return 0, err
	}
	return revision, visitSorted(items, r, visit)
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
func (d *derived[S]) Stamps(ctx context.Context, r storage.Range, revision int64, _ bool, visit func(storage.Stamp) error) error {
	return stampsOfSnapshot(ctx, d, r, revision, visit)
}

// Follow is for the whole view. A live feed does without previous values, as the
// cache knows whether an object enters or leaves.
func (d *derived[S]) Follow(ctx context.Context, r storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	feed, err := d.Source.Follow(ctx, r, opts)
	if err != nil {
		return nil, err
	}
	f := derivedFeed{feed, make(chan []storage.Revision)}
	go func() {
		defer close(f.out)
		for revisions := range feed.Revisions() {
			for i := range revisions {
				revisions[i].Changes = d.changes(revisions[i].Changes, opts.Previous)
			}
			f.out <- revisions
		}
	}()
	return f, nil
}

func (d *derived[S]) changes(stored []storage.Change, withPrevious bool) (served []storage.Change) {
	for _, change := range stored {
		id, inView := d.mapper.servedID(idOfKey(d.prefix, change.Key))
		item, previous := d.item(change.Item), d.item(change.Previous)
		if inView && (item != nil || previous != nil || !withPrevious) {
			served = append(served, storage.Change{Key: objectKey(d.prefix, id), Item: item, Previous: previous, Created: previous == nil})
		}
	}
	return served
}

type derivedFeed struct {
	storage.Feed
	out chan []storage.Revision
}

func (f derivedFeed) Revisions() <-chan []storage.Revision { return f.out }

func (f derivedFeed) Close() {
	f.Feed.Close()
	for range f.out { // This waits until its goroutine has ended.
	}
}
