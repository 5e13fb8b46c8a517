package serve_test

// This file tests a source that is healthy, and yet leaves progress requests unanswered.

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// fallSilent moves the source to a revision that its feed never reports, and returns that.
func (w *world) fallSilent() string {
	w.fail(func(f *faults) { f.dropsProgress = true })
	return w.put("")
}

func TestOneComparisonAnswersAllWhoWaitForASilentFeed(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.put("app=a", "ns/a")
		w.put("app=b", "ns/b")
		w.start()
		pass(time.Minute)
		current, before := w.fallSilent(), w.counted()
		var clients sync.WaitGroup
		for range 200 {
			clients.Go(func() {
				list, err := w.tryList(fixture.At("", "app=b"))
				assert.NoError(t, err)
				assert.Equal(t, []string{"ns/b"}, fixture.IDs(list))
				assert.Equal(t, current, list.ResourceVersion)
			})
		}
		require.Equal(t, 3*time.Second, took(clients.Wait).Truncate(time.Second))

		pass(time.Minute)
		require.Zero(t, took(func() {
			require.Equal(t, []string{"ns/a", "ns/b"}, w.list(exactly(current)))
			require.Equal(t, []string{"ADDED ns/a", "ADDED ns/b", "END"}, drain(w.watch(fixture.WatchList(""))))
		}))
		after := w.counted()
		require.Equal(t, before.stamps+1, after.stamps)
		require.Equal(t, before.snapshots, after.snapshots)
		require.Equal(t, before.feeds, after.feeds, "the feed is not taken for stuck")
		require.Zero(t, w.metric("freshet_cache_lag_seconds"))
	})
}

func TestAFeedMayBringALastWriteBeforeItFallsSilent(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.put("", "ns/a", "ns/b")
		w.start()
		pass(time.Minute)
		w.fail(func(f *faults) { f.held = true })
		w.remove("ns/a")
		w.fallSilent()
		var clients sync.WaitGroup
		for range 200 {
			clients.Go(func() {
				list, err := w.tryList(latest)
				assert.NoError(t, err)
				assert.Equal(t, []string{"ns/b"}, fixture.IDs(list))
			})
		}
		pass(time.Second)
		w.fail(func(f *faults) { f.held = false })
		clients.Wait()
	})
}

func TestAVerificationSkipsNoEvent(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		earlier := w.resume(1)
		w.fail(func(f *faults) { f.held = true })
		w.put("", "ns/brief")
		w.remove("ns/brief")
		later := w.watch(fixture.WatchList(""))
		w.fail(func(f *faults) { f.held = false })
		w.put("", "ns/a")
		require.Equal(t, []string{"ADDED ns/brief", "DELETED ns/brief", "ADDED ns/a"}, drain(earlier))
		require.Equal(t, []string{"END", "ADDED ns/a"}, drain(later))
		require.Zero(t, w.metric("freshet_cache_rebuilds_total"))
	})
}

func TestACacheThatIsBehindIsComparedOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		pass(time.Minute)
		w.fail(func(f *faults) { f.held = true })
		w.put("", "ns/a")
		before := w.counted().stamps
		for range 3 {
			require.Equal(t, []string{"ns/a"}, w.list(latest))
		}
		require.Equal(t, before+1, w.counted().stamps)
	})
}

func TestASilentFeedIsReopenedOnceItsSourceMovesOn(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		w.change(func() { w.feeds[0].stuck = true })
		w.put("")
		require.Empty(t, w.list(latest))
		current := w.put("")
		pass(15 * time.Second)
		require.Equal(t, 2, w.counted().feeds)
		require.Zero(t, took(func() { w.list(fixture.At(current, "")) }))
	})
}

func TestARestoreToBetweenTheCacheAndAWatchIsNoticed(t *testing.T) {
	for name, notice := range map[string]func(*world){
		"at the reconnect":              (*world).cut,
		"by a read, while a feed hangs": func(w *world) { _, _ = w.tryList(latest) },
	} {
		for _, initial := range []bool{true, false} {
			inBubble(t, func(t *testing.T, w *world) {
				w.start()
				pass(time.Minute)
				backup := len(w.history)
				w.change(func() { w.feeds[0].stuck = true })
				opts := fixture.At(w.put(""), "")
				if initial {
					opts = fixture.WatchList("")
				}
				watcher := w.watch(opts)
				drain(watcher)
				w.change(func() { w.history = w.history[:backup] })
				notice(w)
				pass(2 * time.Second)
				require.Equal(t, []string{"ERROR 410", "CLOSED"}, drain(watcher), "%s, with initial events: %t", name, initial)
			})
		}
	}
}
