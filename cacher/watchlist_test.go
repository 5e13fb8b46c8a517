package cacher_test

import (
	"context"
	goruntime "runtime"
	"sync"
	"sync/atomic"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestWatchListStraightAfterConstruction(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	fixture.Load(t, fixture.Client(t, server), []string{"ns/a"}, "")
	for range 10 {
		store := fixture.Store(t, fixture.Config(server))
		cache, err := cacher.New(fixture.CacheConfig(store))
		require.NoError(t, err)
		t.Cleanup(cache.Close)
		fixture.Expect(t, fixture.Watch(t, cache, fixture.WatchList("")), "ADDED ns/a", "END")
		cache.Close()
		store.Close() // so that the next one knows nothing of etcd
	}
}

func TestWatchListEndsWithOneFreshBookmark(t *testing.T) {
	t.Parallel()
	in := start(t)
	check := func(selector string, want ...string) watch.Interface {
		current := fixture.Touch(t, in.client)
		w := fixture.Watch(t, in, fixture.WatchList(selector))
		require.Equal(t, current, revisionOf(t, fixture.Expect(t, w, append(want, "END")...)))
		return w
	}
	empty := check("")
	fixture.Put(t, in, "ns/a", "app=x")
	filtered, quiet := check("app=y"), check("", "ADDED ns/a")

	fixture.Put(t, in, "ns/b", "app=y")
	fixture.Expect(t, empty, "ADDED ns/a", "ADDED ns/b")
	fixture.Expect(t, filtered, "ADDED ns/b")
	fixture.Expect(t, quiet, "ADDED ns/b")
	require.Zero(t, in.tap.Lists.Load())
}

func TestWatchListWaitsUntilTheCacheIsFresh(t *testing.T) {
	t.Parallel()
	in := start(t)
	release := in.hold()
	fixture.Put(t, in, "ns/a", "")
	var releaser sync.WaitGroup
	defer releaser.Wait()
	releaser.Go(func() {
		defer release()
		fixture.Eventually(t, "progress is requested again", func() bool { return in.tap.Progress.Load() > 2 })
	})
	fixture.Expect(t, fixture.Watch(t, in, fixture.WatchList("")), "ADDED ns/a", "END")
}

func TestALeaseExpiresAsOneRevision(t *testing.T) {
	t.Parallel()
	// A history of one byte is overrun by every revision.
	in := start(t, func(c *cacher.Config) { c.HistoryBytes = 1 })
	lease, err := in.client.Grant(t.Context(), 4)
	require.NoError(t, err)
	ids := fixture.Names("ns", 500)
	fixture.Load(t, in.client, ids, "", clientv3.WithLease(lease.ID))
	slow := fixture.Watch(t, in, fixture.At(in.sync(), ""))

	seen := map[int]int{}
	for seen[0] < 4 {
		seen[len(fixture.List(t, in, fixture.At("", "")).Items)]++
		seen[len(fixture.List(t, in, fixture.At("0", "")).Items)]++
		w, added := fixture.Watch(t, in, fixture.WatchList("")), 0
		for event := fixture.Next(t, w); event.Type != watch.Bookmark; event = fixture.Next(t, w) {
			require.Equal(t, watch.Added, event.Type)
			added++
		}
		w.Stop()
		seen[added]++
	}
	require.Len(t, seen, 2, "reads by the objects that they showed: %v", seen)
	require.Positive(t, seen[500])

	fixture.Put(t, in, "ns/later", "")
	deleted := map[string]bool{}
	for range ids {
		deleted[fixture.Describe(fixture.Next(t, slow))] = true
	}
	for _, want := range fixture.Prefixed("DELETED", ids) {
		require.True(t, deleted[want], want)
	}
	fixture.Expect(t, slow, "ADDED ns/later")
}

// track lets a test tell whether the first cached version of a pod has been freed.
func track(name string) (tweak func(*cacher.Config), freed func() bool) {
	var first atomic.Pointer[weak.Pointer[example.Pod]]
	tweak = func(c *cacher.Config) {
		c.DecodedObjects = true // A packed one would be freed at once.
		c.GetAttrs = func(obj runtime.Object) (labels.Set, fields.Set, error) {
			if pod := obj.(*example.Pod); pod.Name == name {
				first.CompareAndSwap(nil, new(weak.Make(pod)))
			}
			return fixture.Attrs(obj)
		}
	}
	return tweak, func() bool {
		goruntime.GC()
		return first.Load().Value() == nil
	}
}

func TestACancelledWatchListLetsGo(t *testing.T) {
	t.Parallel()
	tracking, freed := track("p00099")
	in := start(t, tracking, func(c *cacher.Config) { c.HistoryBytes = 1 })
	ids := fixture.Names("ns", 100)
	fixture.Load(t, in.client, ids, "v=1")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	w, err := in.Watch(ctx, "/pods", fixture.WatchList(""))
	require.NoError(t, err)
	fixture.Expect(t, w, "ADDED ns/p00000")

	fixture.Load(t, in.client, ids, "v=2")
	fixture.Put(t, in, "ns/later", "")
	in.sync()
	require.False(t, freed(), "the watch still needs its snapshot")

	cancel()
	fixture.Eventually(t, "the watcher is gone", func() bool { return in.metric("freshet_watchers") == 0 })
	fixture.Eventually(t, "its snapshot is freed", freed)
	for event := range w.ResultChan() {
		require.Equal(t, watch.Added, event.Type)
	}
}
