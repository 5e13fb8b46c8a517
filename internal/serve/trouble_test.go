package serve_test

// This file tests what requests cost and learn while a cache is in trouble.

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/serve"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func retryAfter(t *testing.T, err error) int {
	require.True(t, apierrors.IsTooManyRequests(err), "%v", err)
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return seconds
}

func TestALongFillHoldsNoSeatsAndAsksForEverLongerPauses(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.fail(func(f *faults) { f.snapshot = time.Hour })
		w.start()
		var pauses []int
		for _, wait := range []time.Duration{2, 28, 60, 600} {
			pass(wait * time.Second)
			require.Zero(t, took(func() {
				_, listErr := w.tryList(latest)
				_, watchErr := w.Watch(t.Context(), "/pods", fixture.WatchList(""))
				require.Equal(t, retryAfter(t, listErr), retryAfter(t, watchErr))
				pauses = append(pauses, retryAfter(t, listErr))
			}))
		}
		require.Equal(t, []int{1, 6, 18, 30}, pauses)
	})
}

func TestAWatchThatWaitsForALaggingCacheGivesUpItsSeatsWhenUpstreamDoes(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		w.fail(func(f *faults) { f.held = true })
		w.put("", "ns/a")
		ctx, seats := fixture.WithSeats(t.Context())
		began := time.Now()
		_, err := w.Watch(ctx, "/pods", fixture.WatchList(""))
		require.Equal(t, 6, retryAfter(t, err))
		require.Equal(t, 3*time.Second, seats.At.Sub(began).Truncate(time.Second))
	})
}

func TestReadsOfADistantSourceTakeOneRoundTrip(t *testing.T) {
	const far = 20 * time.Millisecond
	inBubble(t, func(t *testing.T, w *world) {
		w.config.ConsistentGets = true
		w.put("", "ns/a")
		w.fail(func(f *faults) { f.revision = far })
		w.start()
		pass(time.Second)
		get := func() {
			assert.NoError(t, w.Get(t.Context(), "/pods/ns/a", apistorage.GetOptions{}, &example.Pod{}, func() error {
				time.Sleep(far)
				return nil
			}))
		}
		list := func() {
			_, err := w.tryList(latest)
			assert.NoError(t, err)
		}
		var clients sync.WaitGroup
		for range 16 {
			clients.Go(func() {
				for range 20 {
					assert.Equal(t, far, took(get))
					assert.LessOrEqual(t, took(list), far+far/4)
				}
			})
			time.Sleep(time.Millisecond)
		}
		clients.Wait()
	})
}

func TestAnOutageDuringTheFillHealsLikeAFill(t *testing.T) {
	const objects, call = 5000, 10 * time.Millisecond
	inBubble(t, func(t *testing.T, w *world) {
		ids := fixture.Names("ns", objects)
		w.spoil(ids...)
		w.fail(func(f *faults) { f.retry = call })
		w.start()
		pass(time.Minute)
		require.ErrorIs(t, w.ReadinessCheck(), apistorage.ErrStorageNotReady)

		// A fill decodes ten at a time. Those that have just failed rest for a few seconds.
		w.mend(ids...)
		pass(objects*call/10 + 3*time.Second)
		require.NoError(t, w.ReadinessCheck())
		require.Equal(t, ids, w.list(latest))
		require.Equal(t, 1, w.counted().snapshots)
	})
}

func TestAStuckFeedIsReopened(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		events := w.resume(1)
		w.change(func() { w.feeds[0].stuck = true })
		w.put("", "ns/a")
		_, _ = w.Stats(t.Context()) // The server polls this.
		pass(15 * time.Second)
		require.Equal(t, []string{"ADDED ns/a"}, drain(events))
		require.Equal(t, 2, w.counted().feeds)
		require.Zero(t, w.metric("freshet_cache_lag_seconds"))
	})
}

func TestAFeedThatIsOnlySlowIsReopenedEverMoreRarely(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		w.fail(func(f *faults) { f.held = true })
		w.put("", "ns/a")
		_, _ = w.Stats(t.Context())
		pass(10 * time.Minute)
		require.Equal(t, 1+5, w.counted().feeds, "after 10, 20, 40, 80 and 160 s")
	})
}

func TestAComparisonSoonAfterTheFillFindsWhatThatMissed(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.put("", "ns/slow")
		w.put("", "ns/quick")
		var slow []version
		w.change(func() { slow, w.history[2] = w.history[2], nil })
		w.start()
		w.change(func() { w.history[2] = slow })
		require.Equal(t, []string{"ns/quick"}, w.list(latest))
		pass(12 * time.Second)
		require.Equal(t, []string{"ns/quick", "ns/slow"}, w.list(latest))
	})
}

func TestARestrictedListNeverGoesToStorage(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.features.SetRequestWatchProgress(unsupported)
		w.config.ListFromSource = func(context.Context, string, apistorage.ListOptions, runtime.Object) error {
			return errors.New("storage would show every object")
		}
		w.put("owner=red", "ns/a")
		w.put("owner=blue", "ns/b")
		w.start()
		red := index.Access{Visible: func(l labels.Labels, _ fields.Fields) bool { return l.Get("owner") == "red" }}
		list := &example.PodList{}
		require.NoError(t, w.List(t.Context(), serve.Query{Key: "/pods", ListOptions: latest, Access: red}, list))
		require.Equal(t, []string{"ns/a"}, fixture.IDs(list))
	})
}
