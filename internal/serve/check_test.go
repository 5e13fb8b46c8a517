package serve_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestThePeriodicCheckFindsALostDeletion(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		created := w.put("", "ns/a")
		w.start()
		events := w.watch(fixture.At(created, ""))
		w.lose("ns/a")
		pass(4*time.Minute - time.Second)
		require.Empty(t, drain(events))

		pass(time.Minute)
		require.Equal(t, []string{"ERROR 410", "CLOSED"}, drain(events))
		require.Equal(t, 1, w.metric("freshet_cache_rebuilds_total", "cause=mismatch"))
		require.Empty(t, w.list(fixture.At("0", "")))
	})
}

func TestChecksUnderWritesFindNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.fail(func(f *faults) { f.stamps = 10 * time.Second })
		w.start()
		for i := range 600 {
			w.put("", fmt.Sprint("ns/p", i%7))
			if i%7 == 3 {
				w.remove("ns/p3")
			}
			pass(2 * time.Second)
		}
		require.GreaterOrEqual(t, w.metric("apiserver_storage_consistency_checks_total", "status=success"), 4)
		require.Zero(t, w.metric("freshet_cache_rebuilds_total"))
	})
}

func TestConsistentReadsWaitForTheComparisonAfterABreak(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.put("", "ns/a")
		w.start()
		w.fail(func(f *faults) { f.stamps = 2 * time.Second })
		w.cut()
		synctest.Wait()
		guess := w.Seed("/pods/ns/a", fixture.NewPod()).Object
		require.Nil(t, guess)
		require.Zero(t, took(func() { w.list(fixture.At("0", "")) }))
		require.Equal(t, 2*time.Second, took(func() { w.list(latest) }))
		guess = w.Seed("/pods/ns/a", fixture.NewPod()).Object
		require.NotNil(t, guess)
		require.Equal(t, 1, w.counted().snapshots)
		require.Equal(t, 1, w.openFeeds())
	})
}

func TestAFailedComparisonIsTriedAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.put("", "ns/a")
		w.start()
		pass(10 * time.Second)
		afterFill := w.counted().stamps
		w.fail(func(f *faults) { f.stampsErr = errors.New("no leader") })
		w.lose("ns/a")
		w.compact()
		pass(time.Minute)
		require.Equal(t, 4, w.counted().stamps-afterFill, "after 1, 6, 16 and 36 s")

		w.fail(func(f *faults) { f.stampsErr = nil })
		pass(20 * time.Second)
		require.Equal(t, 1, w.metric("freshet_cache_rebuilds_total", "cause=mismatch"))
	})
}

func TestAQuietCacheStaysAheadOfCompactions(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		events := w.resume(1)
		w.put("")
		w.compact()
		pass(time.Second)
		w.cut()
		pass(time.Second)
		w.put("", "ns/a")
		require.Equal(t, []string{"ADDED ns/a"}, drain(events))
		require.Equal(t, 2, w.counted().feeds)
	})
}
