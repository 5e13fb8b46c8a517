package serve_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// spoil writes pods that cannot be read.
func (w *world) spoil(ids ...string) {
	w.fail(func(f *faults) {
		for _, id := range ids {
			f.unreadable[id] = true
		}
	})
	w.put("", ids...)
	synctest.Wait()
}

func (w *world) mend(ids ...string) {
	w.fail(func(f *faults) {
		for _, id := range ids {
			delete(f.unreadable, id)
		}
	})
}

func TestAFaultThatPassesHeals(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		w.spoil("ns/a")
		pass(10 * time.Minute)
		_, err := w.tryList(fixture.At("", "app=other"))
		require.ErrorContains(t, err, "ns/a")
		require.InDelta(t, 120, w.counted().retries, 5, "one every 5 s")

		w.mend("ns/a")
		pass(5 * time.Second)
		require.Equal(t, []string{"ns/a"}, w.list(latest))
		require.Zero(t, w.metric("freshet_cache_rebuilds_total"))
	})
}

func TestHistoryHealsToo(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		w.spoil("ns/a")
		fixture.Expect(t, w.watch(fixture.At("1", "")), "ERROR 500")
		w.mend("ns/a")
		pass(time.Second)
		require.Equal(t, []string{"ADDED ns/a"}, drain(w.watch(fixture.At("1", ""))))
		require.Zero(t, w.counted().replays)
	})
}

func TestAnOutageCostsFewRetries(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		ids := fixture.Names("ns", 1000)
		w.spoil(ids...)
		pass(time.Second)
		require.Equal(t, 32, w.counted().retries)
		w.mend(ids...)
		pass(3 * time.Second)
		require.Equal(t, ids, w.list(latest))
	})
}

func TestSlowRetriesArePublishedAsTheyGo(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		ids := fixture.Names("ns", 100)
		w.spoil(ids...)
		w.mend(ids...)
		w.fail(func(f *faults) { f.retry = time.Second })
		pass(8 * time.Second)
		require.InDelta(t, 55, w.metric("freshet_bad_objects"), 15, "more at once with each success")
	})
}

func TestFaultsThatStayHideNoneThatPasses(t *testing.T) {
	for _, staying := range []int{120, 5000} {
		inBubble(t, func(t *testing.T, w *world) {
			w.start()
			w.spoil(fixture.Names("ns", staying)...)
			pass(time.Minute)
			w.spoil("ns/passing")
			w.mend("ns/passing")
			pass(time.Second)
			require.Equal(t, staying, w.metric("freshet_bad_objects"))
		})
	}
}

func TestFaultsThatLastCostOneRetryASecond(t *testing.T) {
	for _, bad := range []int{200, 5000, 6} {
		inBubble(t, func(t *testing.T, w *world) {
			w.spoil(fixture.Names("ns", bad)...)
			w.start()
			pass(20 * time.Second)
			before := w.counted().retries
			pass(100 * time.Second)
			require.InDelta(t, 95, w.counted().retries-before, 5, "with %d bad values", bad)
		})
	}
}

func TestFaultsThatLastTakeTurns(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		ids := fixture.Names("ns", 100)
		w.spoil(ids...)
		pass(time.Minute)
		for healed, id := range []string{ids[0], ids[77], ids[99]} {
			w.mend(id)
			pass(126 * time.Second) // The newest has every fifth turn.
			require.Equal(t, len(ids)-healed-1, w.metric("freshet_bad_objects"))
		}
	})
}

func TestTheNewestFaultNeverWaitsForItsTurn(t *testing.T) {
	for _, lasts := range []time.Duration{3 * time.Second, 14 * time.Second, 10 * time.Minute} {
		inBubble(t, func(t *testing.T, w *world) {
			w.start()
			w.spoil(fixture.Names("ns", 120)...)
			pass(time.Minute)
			w.spoil("ns/passing")
			pass(lasts)
			w.mend("ns/passing")
			pass(6 * time.Second)
			require.Equal(t, 120, w.metric("freshet_bad_objects"), "after %v", lasts)
		})
	}
}

func TestCorruptValuesDoNotHoldUpTheEndOfAnOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		ids := fixture.Names("ns", 2000)
		w.spoil(ids...)
		w.start()
		pass(time.Minute)
		w.mend(ids[:900]...)
		w.mend(ids[1000:]...)
		pass(6 * time.Second)
		require.Equal(t, 100, w.metric("freshet_bad_objects"))
	})
}

func TestNoErrorOutlivesItsCause(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		w.spoil("ns/a")
		w.mend("ns/a")
		fixed := w.put("", "ns/a")
		synctest.Wait()
		fixture.Expect(t, w.watch(fixture.At("1", "")), "ERROR 410")
		fixture.Expect(t, w.watch(fixture.At("2", "")), "ERROR 410")
		require.Equal(t, []string{"ns/a"}, w.list(exactly("2")))
		require.Empty(t, drain(w.watch(fixture.At(fixed, ""))))
	})
}
