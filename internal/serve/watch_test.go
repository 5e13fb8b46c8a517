package serve_test

import (
	"context"
	goruntime "runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestBookmarksComeEachMinuteAndBeforeTheDeadline(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		ctx, cancel := context.WithTimeout(t.Context(), 150*time.Second)
		defer cancel()
		events, plain := w.watchIn(ctx, withBookmarks(fixture.At("1", "app=x"))), w.watch(fixture.At("1", "app=x"))
		hidden := w.put("app=y", "ns/a")

		began := time.Now()
		var times []time.Duration
		for event := range events.ResultChan() {
			require.Equal(t, "BOOKMARK", fixture.Describe(event))
			require.Equal(t, hidden, event.Object.(*example.Pod).ResourceVersion)
			times = append(times, time.Since(began))
		}
		require.Equal(t, []time.Duration{time.Minute, 2 * time.Minute, 148 * time.Second}, times)
		require.Empty(t, drain(plain))
	})
}

func TestABookmarkNeverOvertakesAnEvent(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		events, ids := w.watch(withBookmarks(fixture.At("1", ""))), fixture.Names("ns", 300)
		for _, id := range ids {
			w.put("", id)
		}
		pass(time.Minute)
		var last string
		bookmarks := 0
		for range len(ids) + 1 {
			event := fixture.Next(t, events)
			version := event.Object.(*example.Pod).ResourceVersion
			if event.Type == watch.Bookmark {
				require.Equal(t, last, version)
				bookmarks++
			}
			last = version
		}
		require.Equal(t, 1, bookmarks)
	})
}

func TestHistoryLasts75Seconds(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		first := w.put("", "ns/a")
		w.put("", "ns/b")
		read := func() {
			require.Equal(t, []string{"ns/a"}, w.list(exactly(first)))
			fixture.Expect(t, w.watch(fixture.At(first, "")), "ADDED ns/b")
		}
		pass(75 * time.Second)
		read()
		require.Positive(t, w.metric("freshet_history_bytes"))
		require.Zero(t, w.counted().replays)
		require.Equal(t, 1, w.counted().snapshots)

		pass(time.Second)
		read()
		require.Zero(t, w.metric("freshet_history_bytes"))
		require.Equal(t, 1, w.counted().replays)
		require.Equal(t, 2, w.counted().snapshots)
	})
}

func TestAStalledWatcherHoldsUpNoOther(t *testing.T) {
	for name, perRevision := range map[string]int{"small revisions": 1, "revisions larger than its channel": 50} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, w *world) {
				w.start()
				var stalled, reading []watch.Interface
				for range 10 {
					stalled = append(stalled, w.watch(fixture.At("1", "")))
					reading = append(reading, w.watch(fixture.At("1", "")))
				}
				ids := fixture.Names("ns", 100)
				for some := range slices.Chunk(ids, perRevision) {
					w.put("", some...)
					for _, events := range reading {
						require.Equal(t, fixture.Prefixed("ADDED", some), drain(events))
					}
				}
				for _, events := range stalled {
					require.Len(t, events.ResultChan(), cap(events.ResultChan()), "it never had to wait")
					require.Equal(t, fixture.Prefixed("ADDED", ids), drain(events))
				}
			})
		})
	}
}

func TestAnIdleWatcherHasNoGoroutine(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		before := goruntime.NumGoroutine()
		for range 500 {
			w.watch(withBookmarks(fixture.At("1", "")))
		}
		w.put("", "ns/a")
		pass(time.Minute)
		require.Equal(t, 500, w.metric("freshet_watchers"))
		require.Less(t, goruntime.NumGoroutine(), before+10)
	})
}

func TestOnlyACrowdMakesEventsGather(t *testing.T) {
	for watchers, delay := range map[int]time.Duration{99: 0, 100: 2 * time.Millisecond, 2000: 20 * time.Millisecond} {
		inBubble(t, func(t *testing.T, w *world) {
			w.start()
			var events watch.Interface
			for range watchers {
				events = w.watch(fixture.At("1", ""))
			}
			synctest.Wait()
			w.put("", "ns/a")
			require.Equal(t, []string{"ADDED ns/a"}, drain(events))
			w.put("", "ns/b")
			require.Equal(t, delay, took(func() { fixture.Expect(t, events, "ADDED ns/b") }))
		})
	}
}

func TestInitialEventsWaitAWindowForEachRead(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		ids := fixture.Names("ns", 40)
		w.put("", ids...)
		w.start()
		slow, gone := w.watch(fixture.WatchList("")), w.watch(fixture.WatchList(""))
		for _, id := range ids[:3] {
			pass(74 * time.Second)
			fixture.Expect(t, slow, "ADDED "+id)
		}
		require.Equal(t, append(fixture.Prefixed("ADDED", ids[3:]), "END"), drain(slow))
		require.Equal(t, append(fixture.Prefixed("ADDED", ids[:32]), "ERROR 410", "CLOSED"), drain(gone))
	})
}

func TestCloseInsideARevisionIs410(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		inside, outside := w.resume(1), w.watch(fixture.At("1", "app=y"))
		w.put("app=x", fixture.Names("ns", 100)...)
		synctest.Wait()
		w.Close()
		require.Equal(t, []string{"ERROR 410", "CLOSED"}, drain(inside)[32:])
		require.Equal(t, []string{"CLOSED"}, drain(outside))
	})
}

func TestARebuildInsideARevisionIs410(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		inside := w.resume(1)
		w.put("", fixture.Names("ns", 100)...)
		synctest.Wait()
		w.fail(func(f *faults) { f.held = true })
		w.put("", "ns/missed")
		w.put("", "ns/missed")
		w.compact()
		w.cut()
		w.fail(func(f *faults) { f.held = false })
		pass(time.Minute)
		require.Equal(t, []string{"ERROR 410", "CLOSED"}, drain(inside)[32:])
	})
}

func TestAWatchFromAheadOfTheCacheOutlastsASilentSource(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		w.fail(func(f *faults) { f.held, f.revision = true, time.Hour })
		events := w.watch(fixture.At(w.put("", "ns/a"), ""))
		pass(20 * time.Second)
		w.put("", "ns/b")
		w.fail(func(f *faults) { f.held, f.revision = false, 0 })
		fixture.Expect(t, events, "ADDED ns/b")
	})
}
