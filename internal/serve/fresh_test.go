package serve_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/serve"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestAConsistentReadAsksForProgressOnlyWhileItWaits(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.put("", "ns/a")
		w.start()
		elsewhere := w.put("")
		pass(time.Minute)
		require.Zero(t, w.counted().progress)

		require.Zero(t, took(func() {
			list, err := w.tryList(latest)
			require.NoError(t, err)
			require.Equal(t, elsewhere, list.ResourceVersion)
		}))
		pass(time.Minute)
		require.Equal(t, 1, w.counted().progress)
		require.Equal(t, 1, w.counted().snapshots)
	})
}

func TestALostProgressRequestIsRepeatedWithBackOff(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		w.put("")
		w.fail(func(f *faults) { f.dropsProgress = true })
		time.AfterFunc(time.Second, func() { w.fail(func(f *faults) { f.dropsProgress = false }) })
		require.InDelta(t, 1050*time.Millisecond, took(func() { w.list(latest) }), float64(50*time.Millisecond))
		require.InDelta(t, 17, w.counted().progress, 2, "seven doublings, then ten a second")
		require.Equal(t, 1, w.counted().snapshots)
	})
}

func TestALaggingCacheSendsFewListsToItsSource(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		var fromSource atomic.Int64
		w.config.ListFromSource = func(context.Context, string, apistorage.ListOptions, runtime.Object) error {
			fromSource.Add(1)
			return nil
		}
		w.start()
		w.fail(func(f *faults) { f.held = true })
		w.put("", "ns/a")
		var clients sync.WaitGroup
		var refused atomic.Int64
		for range 200 {
			clients.Go(func() {
				if _, err := w.tryList(latest); apierrors.IsTooManyRequests(err) {
					refused.Add(1)
				}
			})
		}
		require.Equal(t, 3*time.Second, took(clients.Wait).Truncate(time.Second))
		require.EqualValues(t, 196, refused.Load())
		require.EqualValues(t, 4, fromSource.Load())
		require.Equal(t, 3, w.metric("freshet_cache_lag_seconds"))
	})
}

func TestAWatchListWaitsHalfAMinuteForALaggingCache(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		w.fail(func(f *faults) { f.held = true })
		w.put("", "ns/a")
		waited := took(func() {
			_, err := w.Watch(t.Context(), "/pods", fixture.WatchList(""))
			require.True(t, apierrors.IsTooManyRequests(err), "%v", err)
		})
		require.Equal(t, 30*time.Second, waited.Truncate(time.Second))

		time.AfterFunc(29*time.Second, func() { w.fail(func(f *faults) { f.held = false }) })
		require.Equal(t, []string{"ADDED ns/a", "END"}, drain(w.watch(fixture.WatchList(""))))
	})
}

func TestAWatchListStartsAtTheRevisionThatItsCallerFoundCurrent(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.put("", "ns/a")
		w.start()
		current := fixture.Revision(t, w.put("", "ns/b"))
		w.put("", "ns/late")
		synctest.Wait()
		now := w.Server.Cache().Current()
		at := serve.Point{Snapshot: now, Revision: current, State: now.StateAt(current)}
		events, err := w.WatchAt(t.Context(), at, serve.Query{Key: "/pods", ListOptions: fixture.WatchList("")})
		require.NoError(t, err)
		defer events.Stop()
		require.Equal(t, []string{"ADDED ns/a", "ADDED ns/b", "END", "ADDED ns/late"}, drain(events))
	})
}

func TestAFutureRevisionIsTooLargeAfterThreeSeconds(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		waited := took(func() {
			_, err := w.tryList(fixture.At("3", ""))
			require.True(t, apistorage.IsTooLargeResourceVersion(err), "%v", err)
		})
		require.Equal(t, 3*time.Second, waited.Truncate(time.Second))

		inTime, never := w.watch(fixture.At("2", "")), w.watch(fixture.At("9", ""))
		pass(2 * time.Second)
		w.put("", "ns/a")
		w.put("", "ns/b")
		require.Empty(t, drain(never))
		pass(1200 * time.Millisecond)
		require.Equal(t, []string{"ADDED ns/b"}, drain(inTime))
		require.Equal(t, []string{"ERROR 504", "CLOSED"}, drain(never))
	})
}

func TestRequestsWaitForTheCapabilityOnlyInTheFirstSecond(t *testing.T) {
	unknown := feature.Status{Reason: "no one has answered"}
	inBubble(t, func(t *testing.T, w *world) {
		w.features.SetRequestWatchProgress(unknown)
		w.start()
		refused := func() { fixture.Expect(t, w.watch(fixture.WatchList("")), "ERROR 500") }
		require.Equal(t, time.Second, took(refused))
		require.Zero(t, took(refused))
	})
	inBubble(t, func(t *testing.T, w *world) {
		w.features.SetRequestWatchProgress(unknown)
		w.start()
		time.AfterFunc(900*time.Millisecond, func() { w.features.SetRequestWatchProgress(supported) })
		require.Equal(t, []string{"END"}, drain(w.watch(fixture.WatchList(""))))
	})
}

func TestAWatchListIsRefusedIfTheCapabilityGoesWhileItWaits(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		w.put("")
		w.fail(func(f *faults) { f.dropsProgress = true })
		time.AfterFunc(2*time.Second, func() { w.features.SetRequestWatchProgress(unsupported) })
		refusal := fixture.Expect(t, w.watch(fixture.WatchList("")), "ERROR 500")
		require.Contains(t, refusal.Object.(*metav1.Status).Message, unsupported.Reason)

		asked := w.counted().progress
		w.put("", "ns/a")
		require.Equal(t, []string{"ns/a"}, w.list(latest))
		require.Equal(t, []string{"ADDED ns/a"}, drain(w.watch(latest)))
		require.Equal(t, asked, w.counted().progress)
	})
}

func TestAFillReadsItsFeedMeanwhile(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.fail(func(f *faults) { f.snapshot = time.Minute })
		w.start()
		require.Equal(t, time.Second, took(func() {
			_, err := w.tryList(latest)
			require.True(t, apierrors.IsTooManyRequests(err), "%v", err)
		}))
		ids := fixture.Names("ns", 50)
		for _, id := range ids {
			w.put("", id)
		}
		// What the feed has not handed over by now is lost.
		synctest.Wait()
		w.compact()
		w.cut()
		require.Error(t, w.ReadinessCheck())

		pass(time.Minute)
		require.Equal(t, ids, w.list(latest))
		require.Equal(t, 1, w.counted().snapshots)
	})
}
