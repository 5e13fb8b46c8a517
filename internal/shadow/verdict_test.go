package shadow

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/example"

	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/command/inspect"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/storage"
)

func (tr *trial) awaitVerdict(want report.Verdict) {
	tr.t.Helper()
	fixture.Eventually(tr.t, "the verdict is "+string(want), func() bool { return tr.found().Verdict == want })
}

func otherHostname(item storage.Item) []storage.Item {
	item.Object.(*example.Pod).Spec.Hostname = "planted"
	return []storage.Item{item}
}

func TestOneFaultInAnIdleResourceIsFoundWithoutAClient(t *testing.T) {
	t.Parallel()
	faults := []struct {
		what, field, suffix string
		plant               func(storage.Item) []storage.Item
	}{
		{what: otherField, field: "Spec.Hostname", plant: otherHostname},
		{what: missing, plant: func(storage.Item) []storage.Item { return nil }},
		{what: otherVersion, plant: func(item storage.Item) []storage.Item {
			item.Revision--
			return []storage.Item{item}
		}},
		{what: extra, suffix: "x", plant: func(item storage.Item) []storage.Item {
			invented := item
			invented.Key, invented.Object = item.Key+"x", item.Object.DeepCopyObject()
			return []storage.Item{item, invented}
		}},
	}
	for seed := range 2 * len(faults) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			random, fault := rand.New(rand.NewPCG(uint64(seed), 0)), faults[seed%len(faults)]
			ids := fixture.Names("idle", 1+random.IntN(200))
			key := "/pods/" + ids[random.IntN(len(ids))]
			found := startWith(t, setup{ids: ids, faultAt: key, fault: fault.plant}).found()
			require.Equal(t, report.Differs, found.Verdict)
			require.Equal(t, report.Difference{Kind: "contents", Key: key + fault.suffix, What: fault.what, Field: fault.field},
				report.Difference{Kind: found.Last.Kind, Key: found.Last.Key, What: found.Last.What, Field: found.Last.Field})
			require.EqualValues(t, 1, found.Total().Different)
			require.Zero(t, found.Gets.Compared+found.Lists.Compared+found.Events.Compared)
		})
	}
}

func TestAlikeNeedsEachObjectCompared(t *testing.T) {
	t.Parallel()
	tr := startWith(t, setup{ids: fixture.Names("idle", 150)})
	require.Equal(t, report.Alike, tr.found().Verdict)
	require.EqualValues(t, 150, tr.found().Objects)

	// These come while the events have no budget, so only a pass can find the fault in the last.
	tr.events.budget.SetLimit(0)
	tr.events.budget.SetBurst(0)
	tr.alter(func(change *storage.Change) bool {
		if change.Key == "/pods/ns/last" {
			otherHostname(*change.Item)
		}
		return true
	})
	fixture.Put(t, tr, "ns/last", "")
	fixture.Eventually(t, "the event is counted", func() bool { return tr.found().Events.Compared == 1 })
	require.EqualValues(t, 1, tr.found().Events.OverBudget)
	fixture.Load(t, fixture.Client(t, tr.etcd), fixture.Names("later", 200), "")
	fixture.Eventually(t, "the fault is found", func() bool {
		outgrown, found := tr.cache.Current().State.Len() > 300, tr.found()
		require.False(t, outgrown && found.Verdict == report.Alike)
		return found.Verdict == report.Differs
	})
	require.Equal(t, "/pods/ns/last", tr.found().Last.Key)
}

func TestALaterPassFindsAnUpdateThatWasLostUnseen(t *testing.T) {
	t.Parallel()
	tr := start(t, "")
	tr.alter(func(*storage.Change) bool { return false })
	tr.expect(report.Difference{Kind: "event", Key: "/pods/ns/b", What: missing}, func() { fixture.Put(t, tr, "ns/b", "v=1") })
	tr.expect(report.Difference{Kind: "contents", Key: "/pods/ns/b", What: otherVersion}, func() {
		tr.agePass()
		tr.proof.noteGap()
	})
	require.EqualValues(t, len(abc)+1, tr.found().Contents.Compared, "the others are not compared again")
}

func TestAnObjectThatOnlyUpstreamCanReadIsNotAlike(t *testing.T) {
	t.Parallel()
	tr := start(t, "")
	tr.alter(func(change *storage.Change) bool {
		change.Item.Object, change.Item.Err = nil, errors.New("it cannot be read")
		return true
	})
	fixture.Put(t, tr, "ns/a", "v=1")
	tr.awaitVerdict(report.NotYetCompared)
	require.Equal(t, "the shadow cannot read some objects", tr.found().Reason)
}

func TestAWriteIsProvedOnlyOnceItsFieldsAreCompared(t *testing.T) {
	t.Parallel()
	// Each obstacle returns what removes it.
	for name, obstruct := range map[string]func(*trial, *fixture.HeldValue) func(){
		"upstream is late": func(_ *trial, slow *fixture.HeldValue) func() { return slow.Release },
		"the shadow is late": func(tr *trial, slow *fixture.HeldValue) func() {
			slow.Release()
			return tr.source.Hold()
		},
		"the budget is used up": func(tr *trial, slow *fixture.HeldValue) func() {
			slow.Release()
			tr.events.budget.SetLimit(0)
			tr.events.budget.SetBurst(0)
			return tr.agePass
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			slow := fixture.HoldValue("ns/new")
			tr := startWith(t, setup{ids: abc, transformer: slow})
			defer slow.Release()
			remove := sync.OnceFunc(obstruct(tr, slow))
			defer remove()
			fixture.Load(t, fixture.Client(t, tr.etcd), []string{"ns/new"}, "")
			written := time.Now()
			tr.sight(t.Context())
			require.True(t, tr.found().AsOf.Before(written))
			remove()
			fixture.Eventually(t, "the write is proved", func() bool { return tr.found().AsOf.After(written) })
			require.Greater(t, tr.found().Objects, int64(len(abc)))
		})
	}
}

// agePass makes the next pass due after a gap.
func (tr *trial) agePass() {
	old := *tr.proof.passed.Load()
	old.ended = old.ended.Add(-passEvery)
	tr.proof.passed.Store(&old)
}

// published returns the rows of a resource in the process's report.
func published(name string) []report.Resource {
	return slices.DeleteFunc(monitor.Report().Resources, func(r report.Resource) bool { return r.Name != name })
}

func TestADifferenceOutlastsItsShadow(t *testing.T) {
	t.Parallel()
	tr := startWith(t, setup{ids: abc, faultAt: "/pods/ns/b", fault: otherHostname})
	stays := func(closed bool) {
		rows := published(tr.name)
		require.Len(t, rows, 1)
		require.Equal(t, closed, rows[0].Closed)
		require.Equal(t, report.Differs, rows[0].Shadow.Verdict)
		require.Equal(t, "/pods/ns/b", rows[0].Shadow.Last.Key)
		require.EqualValues(t, 1, rows[0].Shadow.Total().Different)
		require.EqualValues(t, 1, fixture.Metric(t, "freshet_shadow_differences_total", "resource="+tr.name, "kind=contents"))
	}
	for range 2 {
		tr.Close()
		stays(true)
		tr.open(tr.Interface, func(item storage.Item) []storage.Item { return []storage.Item{item} })
		stays(false)
	}
}

func TestADifferenceInTheSmallestOfManyCachesIsShown(t *testing.T) {
	tr := startWith(t, setup{ids: abc, faultAt: "/pods/ns/b", fault: otherHostname})
	for i := range report.MaxDetailed + 19 {
		larger := monitor.OpenShadow(schema.GroupResource{Resource: fmt.Sprint(tr.name, "-", i)})
		defer larger.Close()
		larger.Publish(func(bool) report.Resource {
			return report.Resource{Bytes: report.Bytes{Packed: 1 << 20}, Shadow: &report.Shadow{Verdict: report.Alike}}
		})
	}
	all := monitor.Report()
	all.Resources = slices.DeleteFunc(all.Resources, func(r report.Resource) bool { return !strings.HasPrefix(r.Name, tr.name) })
	var page strings.Builder
	require.NoError(t, inspect.Write(&page, all, ""))
	require.Regexp(t, `(?s)520 caches.*519 alike, 1 differing.*with 1 difference.*key: /pods/ns/b`, page.String())
}

// lease writes pods that go in one revision.
func (tr *trial) lease(ids []string) (revoke func()) {
	client := fixture.Client(tr.t, tr.etcd)
	lease, err := client.Grant(tr.t.Context(), 600)
	require.NoError(tr.t, err)
	fixture.Load(tr.t, client, ids, "", clientv3.WithLease(lease.ID))
	return func() {
		_, err := client.Revoke(tr.t.Context(), lease.ID)
		require.NoError(tr.t, err)
	}
}

func TestEachEventIsComparedOrCountedAsSkipped(t *testing.T) {
	t.Parallel()
	tr := start(t, "")
	var written int64
	for _, stalled := range []bool{false, true, false} {
		release := func() {}
		if stalled {
			release = tr.source.Hold()
			defer release()
		}
		for i := range 3 {
			tr.lease(fixture.Names(fmt.Sprint("burst", i), 500))()
			written += 1000
		}
		if stalled {
			fixture.Eventually(t, "the comparison has broken off", func() bool { return !tr.found().Following })
		}
		release()
		fixture.Eventually(t, "each event is counted", func() bool { return tr.found().Events.Compared+tr.found().Events.Skipped >= written })
		events := tr.found().Events
		require.Equal(t, written, events.Compared+events.Skipped)
	}
	require.Positive(t, tr.found().Events.Skipped)
	require.Equal(t, float64(tr.found().Events.Skipped), fixture.Metric(t, "freshet_shadow_skipped_total", "resource="+tr.name, "kind=event"))
	require.Nil(t, tr.found().Last)
}

func TestListsWhileALeaseExpiresFindNoDifference(t *testing.T) {
	t.Parallel()
	tr := start(t, "")
	const rounds = 10
	for round := range rounds {
		revoke := tr.lease(fixture.Names(fmt.Sprint("leased", round), 500))
		w := fixture.Watch(t, tr, fixture.At(fixture.List(t, tr.Interface, fixture.At("", "")).ResourceVersion, ""))
		revoked := make(chan struct{})
		go func() {
			defer close(revoked)
			revoke()
		}()
		<-w.ResultChan() // The first deletion has come, or upstream has dropped the watcher in the middle of them.
		fixture.List(t, tr, fixture.At("0", ""))
		w.Stop()
		<-revoked
	}
	fixture.Eventually(t, "the lists are dealt with", func() bool { return tr.found().Lists.Compared+tr.found().Lists.Skipped == rounds })
	require.Nil(t, tr.found().Last)
}

func TestAPassBlamesNoHalfRevisionOnFreshet(t *testing.T) {
	t.Parallel()
	slow := fixture.HoldValue("ns/second")
	tr := startWith(t, setup{ids: abc, transformer: slow})
	defer slow.Release()
	revision := fixture.Load(t, fixture.Client(t, tr.etcd), []string{"ns/first", "ns/second"}, "half=yes")
	fixture.Eventually(t, "upstream shows half, and Freshet all", func() bool {
		return len(fixture.List(t, tr.Interface, fixture.At("0", "half")).Items) == 1 && tr.cache.Current().Revision >= revision
	})
	tr.proof.passed.Store(nil)
	tr.proof.noteGap()
	fixture.Eventually(t, "a pass has got to the second", func() bool { return tr.found().Contents.Compared >= int64(2*len(abc)+1) })
	require.Equal(t, report.NotYetCompared, tr.found().Verdict)
	slow.Release()
	tr.awaitVerdict(report.Alike)
}

func TestTheRestOfARevisionThatUpstreamsWatchLosesIsNoDifference(t *testing.T) {
	t.Parallel()
	slow := fixture.HoldValue("ns/second")
	tr := startWith(t, setup{ids: abc, transformer: slow})
	defer slow.Release()
	release := tr.source.Hold()
	defer release()
	fixture.Load(t, fixture.Client(t, tr.etcd), []string{"ns/first", "ns/second"}, "")
	fixture.Eventually(t, "the comparison has broken off", func() bool { return !tr.found().Following })
	fixture.Eventually(t, "a watch has opened in the middle of the revision", func() bool { return tr.found().Following })
	release()
	slow.Release()
	fixture.Put(t, tr, "ns/later", "")
	fixture.Eventually(t, "each event is counted", func() bool { return tr.found().Events.Compared+tr.found().Events.Skipped == 3 })
	require.Nil(t, tr.found().Last)
}
