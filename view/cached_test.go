package view_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view"
)

// countedBackend counts the watches of etcd, and the reads of a whole range.
type countedBackend struct {
	storage.Backend
	feeds, snapshots atomic.Int64
}

func (b *countedBackend) Follow(ctx context.Context, r storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	b.feeds.Add(1)
	return b.Backend.Follow(ctx, r, opts)
}

func (b *countedBackend) Snapshot(ctx context.Context, r storage.Range, at int64, visit func(storage.Item) error) (int64, error) {
	b.snapshots.Add(1)
	return b.Backend.Snapshot(ctx, r, at, visit)
}

// viewOfCache starts a view before its store's cache is filled, as a server does.
func viewOfCache(t *testing.T, server string, memory cacher.MemoryBound) (client, *countedBackend) {
	config := fixture.CacheConfig(fixture.Store(t, fixture.Config(server)))
	backend := &countedBackend{Backend: config.Backend}
	config.Backend, config.Memory = backend, memory
	cache, err := cacher.New(config)
	require.NoError(t, err)
	t.Cleanup(cache.Close)
	return ready(t, view.FromStore[pod](cache)), backend
}

func TestAViewOfACachedStoreCostsEtcdNoWatchAndNoRead(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	proxy, etcd, writer := fixture.NewProxy(t, server), fixture.Client(t, server), fixture.Store(t, fixture.Config(server))
	fixture.Put(t, writer, "ns/a", "")
	c, backend := viewOfCache(t, proxy.URL, cacher.MemoryBound{})
	w := c.watch(options{})
	fixture.Expect(t, w, "ADDED ns/a")

	fixture.Put(t, writer, "ns/a", "hidden=yes")
	fixture.Put(t, writer, "ns/b", "")
	elsewhere := fixture.Touch(t, etcd)
	ids, meta := c.list(options{})
	require.Equal(t, []string{"ns/b"}, ids)
	require.Equal(t, fmt.Sprint(elsewhere), meta.ResourceVersion, "a consistent read has every write")
	fixture.Expect(t, w, "DELETED ns/a", "ADDED ns/b")
	require.EqualValues(t, 1, backend.feeds.Load())

	proxy.Cut()
	fixture.Put(t, writer, "ns/c", "")
	proxy.Mend()
	fixture.Expect(t, w, "ADDED ns/c")
	require.EqualValues(t, 1, backend.snapshots.Load())
	require.Zero(t, fixture.Metric(t, "freshet_cache_rebuilds_total", "resource="+c.name))
}

func TestAViewOfACachedStoreNoticesARestore(t *testing.T) {
	t.Parallel()
	for name, restored := range map[string]int{"to an earlier revision": 1, "past the old revision": 6} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			before, after := fixture.Etcd(t, 0), fixture.Etcd(t, 0)
			want := fixture.Names("new", restored)
			for server, ids := range map[string][]string{before: fixture.Names("old", 3), after: want} {
				for _, id := range ids {
					fixture.Load(t, fixture.Client(t, server), []string{id}, "")
				}
			}
			proxy := fixture.NewProxy(t, before)
			c, _ := viewOfCache(t, proxy.URL, cacher.MemoryBound{})
			_, meta := c.list(options{})
			w := c.watch(options{ResourceVersion: meta.ResourceVersion})

			proxy.Cut()
			proxy.Aim(after)
			proxy.Mend()
			fixture.Expect(t, w, "ERROR 410")
			fixture.Eventually(t, "it is rebuilt", func() bool { return c.ReadinessCheck() == nil })
			require.Equal(t, want, c.ids(options{}))
		})
	}
}

func TestAViewLosesNoEventWhenItsStoreKeepsNoHistory(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	proxy, writer := fixture.NewProxy(t, server), fixture.Store(t, fixture.Config(server))
	c, backend := viewOfCache(t, proxy.URL, cacher.NewMemoryBound(1))
	w := c.watch(options{})

	// The store's cache gets these revisions all at once, and keeps only the last.
	proxy.Cut()
	ids := fixture.Names("ns", 20)
	for _, id := range ids {
		fixture.Put(t, writer, id, "")
	}
	proxy.Mend()
	for _, id := range ids {
		fixture.Expect(t, w, "ADDED "+id)
	}
	require.Greater(t, backend.feeds.Load(), int64(2), "the view has had to watch etcd")
	require.Zero(t, fixture.Metric(t, "freshet_cache_rebuilds_total", "resource="+c.name))
}
