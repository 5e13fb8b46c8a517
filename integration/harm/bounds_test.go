//go:build !race

package harm_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestTheHistoryBoundIsOnTheRealHeap(t *testing.T) {
	etcd := rig.Etcd(t, rig.New)
	for _, s := range []shape{typed, untyped} {
		for _, indexes := range []int{0, podLabels} {
			for _, decoded := range []bool{false, true} {
				t.Run(fmt.Sprintf("%s,indexes=%d,decoded=%t", s.name, indexes, decoded), func(t *testing.T) {
					checkHistory(t, newWorkload(t, etcd.URL, s, 1000), indexes, decoded)
				})
			}
		}
	}
}

func checkHistory(t *testing.T, w *workload, indexes int, decoded bool) {
	const bound = 4 << 20
	opts := []freshet.Option{freshet.WithHistoryBytes(bound)}
	if decoded {
		opts = append(opts, freshet.WithDecodedObjects(schema.GroupResource{Resource: w.resource}))
	}
	w.write(len(w.marks))
	store := w.open(freshet.Decorator(opts...), indexes)
	w.await(store)
	require.EqualValues(t, indexes, w.metric("freshet_indexes"))

	before := fixture.LiveHeap()
	w.write(2500)
	w.await(store)
	held := fixture.LiveHeap() - before
	reported := w.metric("freshet_history_bytes")
	t.Logf("the history holds %.2f of its bound, and reports %.2f", float64(held)/bound, float64(reported)/bound)
	require.InEpsilon(t, bound, reported, 0.01, "the writes must fill the history")
	require.LessOrEqual(t, held, int64(bound*11/10))
	least := int64(bound * 2 / 3)
	if decoded && w.name == untyped.name {
		least = bound / 3 // These share their equal parts, and each is charged in full.
	}
	require.Greater(t, held, least)
}

func TestTheMemoryBoundIsOnTheRealHeap(t *testing.T) {
	const bound = 8 << 20
	etcd := rig.Etcd(t, rig.New)
	t.Run("without it, the load takes far more", func(t *testing.T) {
		require.Greater(t, peakUnderLoad(t, etcd.URL), int64(2*bound))
	})
	t.Run("with it", func(t *testing.T) {
		peak := peakUnderLoad(t, etcd.URL, freshet.WithMemoryBytes(bound))
		require.LessOrEqual(t, peak, int64(bound))
		require.Greater(t, peak, int64(bound/2))
	})
}

// peakUnderLoad returns the most that three resources hold above their packed objects.
func peakUnderLoad(t *testing.T, server string, opts ...freshet.Option) (peak int64) {
	decorator := freshet.Decorator(opts...)
	var workloads []*workload
	var stores []apistorage.Interface
	for _, s := range []shape{typed, untyped, typed} {
		w := newWorkload(t, server, s, 1000)
		w.write(len(w.marks))
		store := w.open(decorator, 0)
		w.await(store)
		workloads = append(workloads, w)
		stores = append(stores, store)
	}
	before := fixture.LiveHeap()
	for range 2 {
		for i, w := range workloads {
			w.checkList(stores[i])
			w.checkWatchList(stores[i])
			peak = max(peak, fixture.LiveHeap()-before)
			w.write(700)
			w.await(stores[i])
			w.checkWatchList(stores[i])
			w.checkList(stores[i])
			peak = max(peak, fixture.LiveHeap()-before)
		}
	}
	t.Logf("the heap grew by at most %.1f MiB", float64(peak)/(1<<20))
	return peak
}

func TestAFillHoldsOnlyPartOfTheResource(t *testing.T) {
	w := newWorkload(t, rig.Etcd(t, rig.New).URL, typed, 8000)
	w.padding = 16 << 10
	stored := w.write(len(w.marks))

	// Each measurement holds the fill up, which lets its reader run as far ahead as it may.
	var seen, peak atomic.Int64
	before := fixture.LiveHeap()
	store := w.start(freshet.Decorator(), 0, func(obj runtime.Object) (labels.Set, fields.Set, error) {
		count := seen.Add(1)
		if count%500 == 0 {
			peak.Store(max(peak.Load(), fixture.LiveHeap()-before))
		}
		return apistorage.DefaultNamespaceScopedAttr(obj)
	})
	// The whole fill may be slow. Only one that stands still has hung.
	for store.ReadinessCheck() != nil {
		last := seen.Load()
		fixture.Eventually(t, "the fill goes on", func() bool { return seen.Load() > last || store.ReadinessCheck() == nil })
	}
	t.Logf("a fill of %d MiB held at most %d MiB", stored>>20, peak.Load()>>20)
	require.EqualValues(t, len(w.marks), seen.Load())
	// A decoded pod is larger than a stored one, so this bounds both.
	require.Less(t, peak.Load(), stored/2)
}
