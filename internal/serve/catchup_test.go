package serve_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/storage"
)

// restarted writes pods one by one, and then starts the server. Pod i is created at revision i+2.
func (w *world) restarted(count int) (added []string) {
	ids := fixture.Names("ns", count)
	for _, id := range ids {
		w.put("", id)
	}
	w.start()
	return fixture.Prefixed("ADDED", ids)
}

// replayed returns the ranges that the source has replayed.
func (w *world) replayed() (ranges [][2]int64) {
	w.change(func() {
		for _, f := range w.feeds {
			if f.opts.Until > 0 {
				ranges = append(ranges, [2]int64{f.opts.After, f.opts.Until})
			}
		}
	})
	return ranges
}

func (w *world) resume(revision int) watch.Interface {
	return w.watch(fixture.At(fmt.Sprint(revision), ""))
}

func TestNoRevisionIsReadTwice(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		added := w.restarted(300)
		watchers := map[int]watch.Interface{}
		for _, together := range [][]int{{250, 200}, {220}, {100, 1, 280}} {
			for _, revision := range together {
				watchers[revision] = w.resume(revision)
			}
			pass(5 * time.Second)
		}
		for revision, events := range watchers {
			require.Equal(t, added[revision-1:], drain(events))
		}
		require.Equal(t, [][2]int64{{200, 301}, {1, 200}}, w.replayed())

		pass(32 * time.Second)
		require.Equal(t, 1, w.openFeeds(), "the source gets its budget back")
	})
}

func TestASlowWatcherGetsNoSecondRead(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		added := w.restarted(300)
		slow := w.resume(1)
		pass(time.Minute)
		got := drain(slow)
		held := len(got) - 2
		require.LessOrEqual(t, held, 32+64, "its channel and one batch")
		require.Equal(t, append(added[:held], "ERROR 410", "CLOSED"), got)
		require.Len(t, w.replayed(), 1)
		require.Equal(t, 1, w.metric("freshet_catch_ups_refused_total", "bound=slow"))
	})
}

func TestARefusalFailsOnlyThoseWhoAreTooFarBack(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		added := w.restarted(100)
		w.fail(func(f *faults) {
			f.refusal = func(opts storage.FeedOptions) error {
				if opts.After < 90 {
					return storage.OverBudgetError{Revision: 90, Bound: "distance"}
				}
				return nil
			}
		})
		var watchers []watch.Interface
		for revision := 1; revision <= 100; revision++ {
			watchers = append(watchers, w.resume(revision))
		}
		pass(50 * time.Millisecond)
		for i, events := range watchers {
			want := added[i:]
			if i+1 < 90 {
				want = []string{"ERROR 410", "CLOSED"}
			}
			require.Equal(t, want, drain(events))
		}
		require.Equal(t, 2, w.counted().replays)
		require.Equal(t, 89, w.metric("freshet_catch_ups_refused_total", "bound=distance"))
	})
}

func TestEventsAreNotHeldBackForAProgressReport(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.put("", "ns/a")
		w.put("")
		w.fail(func(f *faults) { f.dropsProgress = true })
		w.start()
		events := w.resume(1)
		pass(25 * time.Millisecond)
		require.Equal(t, []string{"ADDED ns/a"}, drain(events))

		pass(time.Hour)
		w.put("", "ns/b")
		require.Equal(t, []string{"ADDED ns/b"}, drain(events))
		require.Len(t, w.replayed(), 1)
	})
}

func TestAReplayThatBreaksIs410(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.restarted(3)
		w.fail(func(f *faults) { f.held = true })
		events := w.resume(1)
		pass(time.Second)
		w.cut()
		require.Equal(t, []string{"ERROR 410", "CLOSED"}, drain(events))
	})
}

func TestWhatIsKnownToBeTooLargeIsNotRead(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.size = 1 << 20
		w.start()
		for range 100 {
			w.put("", "ns/a")
		}
		pass(2 * time.Minute)
		require.Equal(t, []string{"ERROR 410", "CLOSED"}, drain(w.resume(101-64)))
		require.Zero(t, w.counted().replays)
		require.Equal(t, 1, w.metric("freshet_catch_ups_refused_total", "bound=bytes"))
		fixture.Expect(t, w.resume(101-63), "MODIFIED ns/a")
	})
}

func TestWhatWasDroppedIsCountedInFull(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.size = 1_000_000
		w.start()
		for range 70 {
			w.put("", "ns/a")
		}
		pass(2 * time.Minute)
		require.Equal(t, []string{"ERROR 410", "CLOSED"}, drain(w.resume(1)))
		require.Zero(t, w.counted().replays)
	})
}
