//go:build !race

// The race detector changes the heap.

package harm_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/integration/harm"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

const (
	heapBound int64 = 200 << 20
	// chatter is far more than etcd sends for the steady writer, and far less than any history here.
	chatter int64 = 100_000
)

func TestMain(m *testing.M) { fixture.Main(m) }

// site is an etcd that holds a scenario's history.
type site struct {
	etcd   *rig.Member
	loaded harm.Loaded
}

func load(t *testing.T, scenario harm.Scenario) site {
	t.Helper()
	etcd := rig.Etcd(t, rig.New)
	loaded, err := scenario.Load(t.Context(), etcd.URL)
	require.NoError(t, err)
	return site{etcd, loaded}
}

// result adds what Freshet's metrics counted during a run.
type result struct {
	harm.Result
	reads, refusals int
	// tooFar and tooLarge are the refusals for distance and for bytes.
	tooFar, tooLarge int
}

// run fails unless each watcher gets every event or 410, on the watch that it opened.
func (s site) run(t *testing.T, watchers int, opts ...freshet.Option) result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 4*fixture.Timeout)
	defer cancel()
	reads := counter(t, "freshet_catch_ups_total")
	refusals := counter(t, "freshet_catch_ups_refused_total")
	tooFar := counter(t, "freshet_catch_ups_refused_total", "bound=distance")
	tooLarge := counter(t, "freshet_catch_ups_refused_total", "bound=bytes")
	measured, err := s.loaded.Run(ctx, keepingCounters(t, freshet.Decorator(opts...)))
	require.NoError(t, err)
	r := result{Result: measured, reads: reads(), refusals: refusals(), tooFar: tooFar(), tooLarge: tooLarge()}
	t.Logf("%+v", r)
	require.Equal(t, watchers, r.Served+r.Expired, "watchers that got every event or 410")
	require.Zero(t, r.Reopened, "watches that were closed without a word")
	require.Equal(t, r.Expired, r.refusals, "nothing is compacted, so each 410 is a counted refusal")
	return r
}

// keepingCounters lets a test read a store's counters after the run has closed it.
func keepingCounters(t *testing.T, open generic.StorageDecorator) generic.StorageDecorator {
	return func(config *storagebackend.ConfigForResource, prefix string, key func(runtime.Object) (string, error), newObject, newList func() runtime.Object,
		attrs storage.AttrFunc, triggers storage.IndexerFuncs, indexers *cache.Indexers,
	) (storage.Interface, factory.DestroyFunc, error) {
		t.Cleanup(monitor.Open(config.GroupResource).Close)
		return open(config, prefix, key, newObject, newList, attrs, triggers, indexers)
	}
}

// counter returns the function that tells by how much a metric has grown.
func counter(t *testing.T, name string, with ...string) func() int {
	before := fixture.Metric(t, name, with...)
	return func() int { return int(fixture.Metric(t, name, with...) - before) }
}

func TestAPausedWatcherCostsBoundedMemory(t *testing.T) {
	r := load(t, harm.PausedWatcher).run(t, 1)
	require.Positive(t, r.reads+r.refusals, "the watcher must fall out of the cache's history")
	require.Less(t, r.PeakHeap, heapBound)
}

func TestAResumeOverALargeHistoryIsBounded(t *testing.T) {
	r := load(t, harm.LargeResume).run(t, 1)
	require.Less(t, r.PeakHeap, heapBound)
}

func TestAResumeOverALongHistoryIsBounded(t *testing.T) {
	s := load(t, harm.LongResume)
	t.Run("by distance", func(t *testing.T) {
		r := s.run(t, 1)
		require.Equal(t, 1, r.tooFar)
		require.Less(t, r.Etcd.Sent, chatter)
		require.Less(t, r.PeakHeap, heapBound)
	})
	t.Run("by the other bounds, if the distance is allowed", func(t *testing.T) {
		r := s.run(t, 1, freshet.WithCatchUpRevisions(1_000_000))
		require.Zero(t, r.tooFar)
		require.Less(t, r.PeakHeap, heapBound)
	})
}

func TestAResumeOverASmallHistory(t *testing.T) {
	s := load(t, harm.SmallResume)
	t.Run("is served by default", func(t *testing.T) {
		r := s.run(t, 1)
		require.Equal(t, 1, r.Served)
		require.Positive(t, r.reads)
		require.Greater(t, r.Etcd.Sent, int64(3000*1000), "the meter must see the history go by")
		require.Less(t, r.PeakHeap, heapBound)
	})
	for name, revisions := range map[string]int64{"is refused unread past the distance": 2000, "is refused unread with catch-up off": 0} {
		t.Run(name, func(t *testing.T) {
			r := s.run(t, 1, freshet.WithCatchUpRevisions(revisions))
			require.Equal(t, 1, r.tooFar)
			require.Less(t, r.Etcd.Sent, chatter)
		})
	}
}

func TestEmptyResourcesShareOneBudget(t *testing.T) {
	r := load(t, harm.EmptyResources).run(t, 30)
	// About two reads are due. The benchmark bounds what they cost.
	require.GreaterOrEqual(t, r.Expired, 26)
	require.LessOrEqual(t, r.reads, 4)
}

func TestSlowWatchersShareWhatIsRead(t *testing.T) {
	// With its previous values a history is twice its size. A quarter more counts as about once.
	aboutOnce := func(history int64) int64 { return 2 * history * 5 / 4 }
	t.Run("in a history that nearly fills the budget", func(t *testing.T) {
		const history = 50_000_000
		r := load(t, harm.SlowWatchers(history)).run(t, 6)
		require.Positive(t, r.reads)
		require.Zero(t, r.tooLarge, "a value is held once, although etcd sends it twice")
		require.Less(t, r.Etcd.Sent, aboutOnce(history))
		require.Less(t, r.PeakHeap, heapBound)
	})
	t.Run("in a history well within it", func(t *testing.T) {
		const history = 10_000_000
		r := load(t, harm.SlowWatchers(history)).run(t, 6)
		require.Equal(t, 6, r.Served)
		require.Less(t, r.Etcd.Sent, aboutOnce(history))
	})
}

func TestStalledWatchersShareALargeRevision(t *testing.T) {
	const few, many, keys = 5, 500, 20_000
	base := load(t, harm.StalledWatchers(few)).run(t, few)
	r := load(t, harm.StalledWatchers(many)).run(t, many)
	require.Equal(t, many, r.Served)
	require.Positive(t, base.PeakHeap, "the meter must see the revision")
	// Even one pointer for each watcher and key would be twice this.
	require.Less(t, r.PeakHeap-base.PeakHeap, int64((many-few)*keys*4))
}
