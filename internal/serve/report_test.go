package serve_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/storage"
)

func (w *world) described() report.Resource {
	synctest.Wait()
	all := monitor.Report().Resources
	at := slices.IndexFunc(all, func(r report.Resource) bool { return r.Name == w.resource.Resource })
	require.GreaterOrEqual(w.t, at, 0)
	return all[at]
}

func (w *world) as(name string) context.Context {
	return apirequest.WithUser(w.t.Context(), &user.DefaultInfo{Name: name})
}

func TestTheReportNamesTheSlowestWatchers(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.start()
		idle := w.watchIn(w.as("idle"), fixture.At("1", "app=none"))
		for i := range 2 * report.MaxRows {
			w.watchIn(w.as(fmt.Sprint("stalled-", i)), fixture.At(w.put("", "ns/start"), "app"))
			for range 100 {
				w.put("app=x", "ns/a")
			}
			pass(time.Second)
		}
		r := w.described()
		require.Equal(t, 1+2*report.MaxRows, r.Watchers)
		require.Len(t, r.Behind, report.MaxRows)
		for i, behind := range r.Behind {
			require.Equal(t, report.Reader{User: fmt.Sprint("stalled-", i), Scope: "/pods/", Labels: "app"}, behind.Reader)
			require.Equal(t, 32, behind.Queued)
		}
		require.EqualValues(t, 2*report.MaxRows, r.Behind[0].Seconds)
		idle.Stop()
		require.Equal(t, 2*report.MaxRows, w.described().Watchers)
	})
}

func TestTheReportIsBoundedWhateverClientsSend(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.put("app=x", fixture.Names("ns", 300)...)
		w.start()
		list := func(who, selector string) {
			require.NoError(t, w.GetList(w.as(who), "/pods", fixture.At("0", selector), fixture.NewPodList()))
		}
		for range 3 {
			list("often", "app!=x")
			list("indexed", "app=y")
			synctest.Wait()
		}
		long := strings.Repeat(",absent", 1000)
		for i := range 200 { // This is three times as many as are tracked.
			list(long, fmt.Sprint("k", i, long))
		}
		r := w.described()
		require.Equal(t, report.Scan{Reader: report.Reader{User: "often", Scope: "/pods/", Labels: "app!=x"}, Reads: 3, Passed: 900, Last: time.Now()},
			r.Scans[slices.IndexFunc(r.Scans, func(s report.Scan) bool { return s.User == "often" })])
		require.Equal(t, []report.Index{{Name: "l:app", Uses: 2, Bytes: r.Bytes.Indexes}}, r.Indexes)
		require.Equal(t, 7, w.metric("freshet_index_places_free"))
		text, err := json.Marshal(r)
		require.NoError(t, err)
		require.Less(t, len(text), 10<<10)
		pass(61 * time.Minute)
		require.Empty(t, w.described().Scans)
	})
}

func TestTheReportHasBadKeysAndTheLastRebuild(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		ids := fixture.Names("ns", 2*report.MaxRows)
		w.fail(func(f *faults) {
			f.unreadable = map[string]bool{}
			for _, id := range ids {
				f.unreadable[id] = true
			}
		})
		w.put("", ids...)
		w.start()
		r := w.described()
		require.Equal(t, len(ids), r.BadObjects)
		require.Len(t, r.Bad, report.MaxRows)
		require.Nil(t, r.LastRebuild)

		w.lose(ids[0])
		w.put("", ids[0])
		pass(3 * time.Second)
		require.Equal(t, "mismatch", w.described().LastRebuild.Cause)
		w.Close()
		require.NotContains(t, fmt.Sprint(monitor.Report()), w.resource.Resource)
	})
}

func TestEach410IsLoggedWithWhoAndWhatAtABoundedRate(t *testing.T) {
	var log fixture.Log
	log.Capture(t)
	inBubble(t, func(t *testing.T, w *world) {
		w.restarted(10)
		w.fail(func(f *faults) {
			f.refusal = func(storage.FeedOptions) error { return storage.OverBudgetError{Revision: 1 << 30, Bound: "time"} }
		})
		resume := func() {
			fixture.Expect(t, w.watchIn(w.as("late"), fixture.At("1", "app=old")), "ERROR 410")
		}
		for range 20 {
			resume()
		}
		require.Equal(t, 5, strings.Count(log.String(), "refused its replay"))
		pass(10 * time.Second)
		resume()
		require.Regexp(t, `refused its replay.*"user"="late".* "scope"="/pods/" "labelSelector"="app=old".*budget of time.*"skipped"=15`, log.String())

		slow := w.watchIn(w.as("sleeper"), fixture.At(w.put("", "ns/a"), ""))
		for range 200 {
			w.put("", "ns/a")
		}
		pass(2 * time.Minute)
		drain(slow)
		pass(time.Second)
		require.Regexp(t, `too slow.*"user"="sleeper"`, log.String())
	})
}

func TestALongFillReportsItsProgress(t *testing.T) {
	var log fixture.Log
	log.Capture(t)
	inBubble(t, func(t *testing.T, w *world) {
		w.fail(func(f *faults) { f.snapshot = 25 * time.Second })
		w.start()
		require.False(t, w.described().Ready)
		pass(time.Minute)
		require.Equal(t, 2, strings.Count(log.String(), "still filling"))
		require.Contains(t, log.String(), `"objects"=0 "elapsed"="20s"`)
	})
}
