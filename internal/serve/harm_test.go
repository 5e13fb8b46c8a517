package serve_test

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/storage"
)

// crowd has a thousand clients arrive within a second, and waits for them.
func crowd(client func()) {
	var clients sync.WaitGroup
	for range 1000 {
		clients.Go(client)
		time.Sleep(time.Millisecond)
	}
	clients.Wait()
}

func TestConsistentReadsShareOnlyAReadThatBeganAfterThem(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		w.fail(func(f *faults) { f.revision = 100 * time.Millisecond })
		crowd(func() {
			written := fixture.Revision(t, w.put(""))
			list, err := w.tryList(latest)
			assert.NoError(t, err)
			assert.GreaterOrEqual(t, fixture.Revision(t, list.ResourceVersion), written)
		})
		require.LessOrEqual(t, w.counted().revisions, 1+12)
	})
}

func TestClientsThatWaitForAFutureRevisionCostWhatOneDoes(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		crowd(func() {
			events := w.resume(99)
			_, err := w.tryList(fixture.At("99", ""))
			assert.True(t, apistorage.IsTooLargeResourceVersion(err), "%v", err)
			assert.Equal(t, "ERROR 504", fixture.Describe(<-events.ResultChan()))
		})
		require.LessOrEqual(t, w.counted().revisions, 100, "at most two for each poll")
		require.LessOrEqual(t, w.counted().progress, 50)
	})
}

func TestWatchesOfAnUnsupportedSourceShareTheirSnapshots(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.features.SetRequestWatchProgress(unsupported)
		w.start()
		w.fail(func(f *faults) { f.snapshot = 500 * time.Millisecond })
		crowd(func() {
			written := fixture.Revision(t, w.put("", "ns/a"))
			first := <-w.watch(latest).ResultChan()
			assert.GreaterOrEqual(t, fixture.Revision(t, first.Object.(metav1.Object).GetResourceVersion()), written)
		})
		require.LessOrEqual(t, w.counted().snapshots, 1+3)
	})
}

func TestASilentSourceGets429AndShowsAsLag(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		w.fail(func(f *faults) { f.revision = time.Hour })
		crowd(func() {
			waited := took(func() {
				_, err := w.tryList(latest)
				assert.True(t, apierrors.IsTooManyRequests(err), "%v", err)
			})
			assert.Equal(t, 3*time.Second, waited)
		})
		require.LessOrEqual(t, w.counted().revisions, 10)
		require.Equal(t, 1, w.counted().snapshots)
		pass(time.Minute)
		require.GreaterOrEqual(t, w.metric("freshet_cache_lag_seconds"), 63)

		w.fail(func(f *faults) { f.revision = 0 })
		pass(12 * time.Second)
		require.Zero(t, w.metric("freshet_cache_lag_seconds"))
	})
}

func TestARevisionThatTrailsTheFeedIsConfirmedFirst(t *testing.T) {
	for trailsFor, rebuilds := range map[time.Duration]int{500 * time.Millisecond: 0, 2 * time.Second: 1} {
		inBubble(t, func(t *testing.T, w *world) {
			w.start()
			w.put("", "ns/a")
			synctest.Wait()
			w.fail(func(f *faults) { f.trailing = 1 })
			time.AfterFunc(trailsFor, func() { w.fail(func(f *faults) { f.trailing = 0 }) })
			require.Equal(t, []string{"ns/a"}, w.list(latest))
			pass(time.Minute)
			require.Equal(t, rebuilds, w.metric("freshet_cache_rebuilds_total"))
		})
	}
}

func TestTheBacklogOfAFillIsBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.fail(func(f *faults) { f.snapshot = time.Minute })
		w.size = 1 << 20
		w.start()
		ids := fixture.Names("ns", 100)
		for _, id := range ids {
			w.put("", id)
		}
		synctest.Wait()
		w.change(func() { require.EqualValues(t, 1+16+1, w.feeds[0].position, "16 MiB, and one that is on offer") })
		pass(time.Minute)
		require.Equal(t, ids, w.list(fixture.At("0", "")))
	})
}

func TestAStalledWatcherHoldsFewLargeObjects(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.size = 1 << 20
		w.put("", "ns/a")
		w.start()
		w.fail(func(f *faults) { f.refusal = func(storage.FeedOptions) error { return storage.ErrCompacted } })
		for range 15 {
			w.put("", "ns/a")
		}
		synctest.Wait()
		stalled := w.resume(2)
		pass(2 * time.Minute)
		held := slices.Repeat([]string{"MODIFIED ns/a"}, 10+1)
		require.Equal(t, held, drain(stalled))
		fixture.Expect(t, stalled, "ERROR 410")
	})
}

func TestNoFeedOutlivesItsEpoch(t *testing.T) {
	for _, closeAfter := range []time.Duration{0, 1500 * time.Millisecond, 3 * time.Second} {
		inBubble(t, func(t *testing.T, w *world) {
			w.put("", "ns/a")
			// The epoch ends during the snapshot, during the backlog, or afterwards.
			w.config.Cache.GetAttrs = func(obj runtime.Object) (labels.Set, fields.Set, error) {
				time.Sleep(time.Second)
				return fixture.Attrs(obj)
			}
			w.start()
			w.put("", "ns/b")
			pass(closeAfter)
			w.Close()
			require.Zero(t, w.openFeeds())
		})
	}
}

// brokenSource makes the writer panic, as a fault of our own would.
type brokenSource struct{ *memory }

type brokenFeed struct{ storage.Feed }

func (s brokenSource) Follow(ctx context.Context, r storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	feed, err := s.memory.Follow(ctx, r, opts)
	return brokenFeed{feed}, err
}

func (brokenFeed) Err() error { panic("a fault of our own") }

func TestAPanicOfOurOwnEndsTheProcess(t *testing.T) {
	if os.Getenv("FRESHET_TEST_PANIC") != "" {
		inBubble(t, func(_ *testing.T, w *world) {
			w.config.Cache.Source = brokenSource{w.memory}
			w.start()
			w.cut()
			pass(time.Minute)
		})
		return
	}
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m")
	child.Env = append(os.Environ(), "FRESHET_TEST_PANIC=1")
	output, err := child.CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "panic: a fault of our own")
}

func TestAnAbandonedWatchLeavesNoSnapshotRunning(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.features.SetRequestWatchProgress(unsupported)
		w.start()
		w.fail(func(f *faults) { f.snapshot = time.Minute })
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.Equal(t, []string{"CLOSED"}, drain(w.watchIn(ctx, latest)))
		require.Equal(t, 2, w.counted().snapshots)
		require.Zero(t, w.reading.Load())
	})
}

func TestAFillingCacheSendsNoRelistToAnUnsupportedSource(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.features.SetRequestWatchProgress(unsupported)
		w.fail(func(f *faults) { f.snapshot = time.Minute })
		w.start()
		_, err := w.tryList(fixture.At("1", ""))
		require.True(t, apierrors.IsTooManyRequests(err), "%v", err)
		require.Equal(t, 1, w.counted().snapshots)
	})
}
