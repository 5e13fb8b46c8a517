package matrix

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestAnUncachedWatchGivesItsSeatsBackBeforeItsClientReads(t *testing.T) {
	t.Parallel()
	etcd := rig.Etcd(t, rig.New)
	fixture.Load(t, fixture.Client(t, etcd.URL), fixture.Names("ns", 1000), "")
	ctx, seats := fixture.WithSeats(t.Context())
	w, err := fixture.Store(t, fixture.Config(etcd.URL)).Watch(ctx, "/pods", fixture.WatchList(""))
	require.NoError(t, err)
	defer w.Stop()
	require.False(t, seats.At.IsZero())
}

func TestAPausedUncachedWatchMakesEtcdReplayNothing(t *testing.T) {
	t.Parallel()
	etcd := rig.Etcd(t, rig.New)
	client := fixture.Client(t, etcd.URL)
	store := fixture.Store(t, fixture.Config(etcd.URL))
	watchers := func() float64 { return etcd.Metric(t, "etcd_debugging_mvcc_watcher_total", "") }
	fixture.Eventually(t, "the compaction key is watched", func() bool { return watchers() == 1 })
	w := fixture.Watch(t, store, fixture.At(fmt.Sprint(fixture.Touch(t, client)), ""))
	write := func(ids []string, size int) {
		for _, id := range ids {
			pod := fixture.Pod(id, "")
			pod.Spec.Hostname = strings.Repeat("x", size)
			_, err := client.Put(t.Context(), "/registry/pods/"+id, runtime.EncodeOrDie(fixture.Codec, pod))
			require.NoError(t, err)
		}
	}

	// A pause over 20 MB is made up for by the process.
	small := fixture.Names("small", 2000)
	write(small, 10_000)
	require.Zero(t, etcd.Metric(t, "etcd_debugging_mvcc_slow_watcher_total", ""))
	fixture.Expect(t, w, fixture.Prefixed("ADDED", small)...)

	large := fixture.Names("large", 1700)
	write(large, 100_000)
	fixture.Eventually(t, "the watch has left etcd", func() bool { return watchers() == 1 })
	opened := etcd.Calls(t, "Watch")
	event := fixture.Next(t, w)
	for ; event.Type == watch.Added; event = fixture.Next(t, w) {
		require.Equal(t, "ADDED "+large[0], fixture.Describe(event))
		large = large[1:]
	}
	require.Equal(t, "ERROR 410", fixture.Describe(event))
	require.Equal(t, opened, etcd.Calls(t, "Watch"))
}
