package view

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/storage"
)

// FromStore derives a view from a resource that is stored in Freshet. For a
// registry.Store s, store is s.Storage.Storage. Convert must keep each object's
// name and namespace.
//
// The view has etcd's revisions, so a watch resumes on any server and after a
// restart, and a consistent read has every write that came before it. It serves
// and refuses watch-lists as the store does.
//
// It keeps an etcd watch of its own on the resource, and reads and decodes all
// of it at start, after each reconnect and compaction, and about every five minutes.
func FromStore[S runtime.Object](store storage.Store) Source[S] {
	return Source[S]{func(m *mapper[S], _ *group.Group) (*backend, error) {
		below := store
		if cache, ok := store.(*cacher.Cacher); ok {
			below = cache.Backend()
		}
		etcd, ok := below.(interface {
			storage.Backend
			Features() *feature.Checker
			ResourcePrefix() string
		})
		if !ok {
			return nil, fmt.Errorf("a %T is no Freshet store", store)
		}
		prefix := strings.TrimSuffix(etcd.ResourcePrefix(), "/")
		return &backend{origin: &derived[S]{etcd, m, prefix}, prefix: prefix, features: etcd.Features()}, nil
	}}
}

// derived is a store as seen through a mapper.
type derived[S runtime.Object] struct {
	storage.Backend
	mapper *mapper[S]
	prefix string
}

// item returns nil for none, and for one that is excluded. What cannot be read
// may belong to the view, so it stays.
func (d *derived[S]) item(stored *storage.Item) *storage.Item {
	if stored == nil {
		return nil
	}
	item := *stored
	if stored.Err == nil {
		served := d.mapper.serveAt(d.prefix, item.Key, item.Object)
		if item.Object, item.Err = served.Object, served.Err; !present(item) {
			return nil
		} else if item.Err == nil {
			item.Err = request.Versioner.UpdateObject(item.Object, uint64(item.Revision))
		}
	} else if retry := stored.Retry; retry != nil {
		item.Retry = func(ctx context.Context) storage.Item {
			if healed := d.item(new(retry(ctx))); healed != nil {
				return *healed
			}
			return storage.Item{Stamp: item.Stamp, Err: fmt.Errorf("%s turns out to be excluded: %w", item.Key, storage.ErrWithdrawn)}
		}
	}
	return &item
}

func (d *derived[S]) Snapshot(ctx context.Context, r storage.Range, revision int64, visit func(storage.Item) error) (int64, error) {
	return d.Backend.Snapshot(ctx, r, revision, func(stored storage.Item) error {
		if item := d.item(&stored); item != nil {
			return visit(*item)
		}
		return nil
	})
}

// Follow always asks for previous values: they tell whether an object enters or leaves.
func (d *derived[S]) Follow(ctx context.Context, r storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	feed, err := d.Backend.Follow(ctx, r, storage.FeedOptions{After: opts.After, Previous: true})
	if err != nil {
		return nil, err
	}
	f := derivedFeed{feed, make(chan []storage.Revision)}
	go func() {
		defer close(f.out)
		for revisions := range feed.Revisions() {
			for i := range revisions {
				revisions[i].Changes = d.changes(revisions[i].Changes)
			}
			f.out <- revisions
		}
	}()
	return f, nil
}

func (d *derived[S]) changes(stored []storage.Change) (served []storage.Change) {
	for _, change := range stored {
		if item, previous := d.item(change.Item), d.item(change.Previous); item != nil || previous != nil {
			served = append(served, storage.Change{Key: change.Key, Item: item, Previous: previous, Created: previous == nil})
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
	for range f.out { // until its goroutine has ended
	}
}
