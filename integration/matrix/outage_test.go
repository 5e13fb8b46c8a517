package matrix

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

const sentBytes = "etcd_network_client_grpc_sent_bytes_total"

// putLarge writes a pod of 500 KB.
func putLarge(t *testing.T, in *instance, id string) string {
	pod, out := fixture.Pod(id, ""), fixture.Pod(id, "")
	pod.Spec.Hostname = strings.Repeat("x", 500_000)
	require.NoError(t, in.Create(t.Context(), "/pods/"+id, pod, out, 0))
	return out.ResourceVersion
}

func TestARollingRestartMakesEtcdSendNoValues(t *testing.T) {
	t.Parallel()
	members := rig.SteadyCluster(t, rig.New, rig.New, rig.New)
	first := open(t, rig.URLs(members)...)
	putLarge(t, first, "ns/large")
	// A feed that reopens after a later write is sent its last revision again, so that one is small.
	from := fixture.Put(t, first, "ns/small", "")
	var caches []*instance
	var watches []watch.Interface
	for range 200 {
		in := open(t, rig.URLs(members)...)
		caches = append(caches, in)
		watches = append(watches, fixture.Watch(t, in, fixture.At(from, "")))
	}
	for i, victim := range members {
		others := slices.Delete(slices.Clone(members), i, i+1)
		sent := func() float64 { return others[0].Metric(t, sentBytes, "") + others[1].Metric(t, sentBytes, "") }
		before := sent()
		// A feed that reopens during an election is refused, and its cache must then compare the values.
		victim.HandOver(t, others[0])
		rig.AwaitReady(t, members...)
		victim.Kill()
		require.NoError(t, others[0].Ready())
		id := fmt.Sprint("ns/p", i)
		fixture.Load(t, fixture.Client(t, others[0].URL), []string{id}, "")
		for j, w := range watches {
			fixture.Expect(t, w, "ADDED "+id)
			require.Len(t, fixture.List(t, caches[j], fixture.At("", "")).Items, i+3)
		}
		require.Less(t, sent()-before, 500_000.0, "that is one value")
		victim.Start(t)
		// The clients must have found it again, before the next one goes.
		fixture.Eventually(t, "the member has calls", func() bool {
			fixture.List(t, first, fixture.At("", "none"))
			return victim.Calls(t, "Range") > 20
		})
	}
	require.Zero(t, first.metric("freshet_cache_rebuilds_total"))
}

func TestARestoreOfAWholeClusterIsNoticedByItsContents(t *testing.T) {
	t.Parallel()
	members := rig.Cluster(t, rig.New, rig.New, rig.New)
	var proxies []*fixture.Proxy
	var urls []string
	for _, m := range members {
		proxies = append(proxies, fixture.NewProxy(t, m.URL))
		urls = append(urls, proxies[len(proxies)-1].URL)
	}
	in := open(t, urls...)
	direct := fixture.Client(t, rig.URLs(members)...)
	w := fixture.Watch(t, in, fixture.At(fixture.Put(t, in, "ns/kept", ""), ""))
	restore := rig.BackUp(t, members...)
	rig.AwaitReady(t, members...)
	fixture.Load(t, direct, []string{"ns/a"}, "history=lost")
	fixture.Expect(t, w, "ADDED ns/a")

	for _, proxy := range proxies {
		proxy.Cut()
	}
	restore()
	rig.AwaitReady(t, members...)
	fixture.Load(t, fixture.Client(t, members[0].URL), []string{"ns/a"}, "history=next")
	for _, proxy := range proxies {
		proxy.Mend()
	}
	fixture.Expect(t, w, "ERROR 410")
}

func (in *instance) report() report.Resource {
	all := monitor.Report().Resources
	return all[slices.IndexFunc(all, func(r report.Resource) bool { return r.Name == in.name })]
}

func TestAFrozenEtcdShowsInAnIdleCache(t *testing.T) {
	var log fixture.Log
	log.Capture(t)
	etcd := rig.Etcd(t, rig.New)
	in := open(t, etcd.URL)
	require.False(t, in.report().CutOff)

	thaw := rig.Freeze(t, etcd)
	fixture.Eventually(t, "the lag shows", func() bool { return in.metric("freshet_cache_lag_seconds") >= 1 })
	require.True(t, in.report().CutOff)
	require.Contains(t, log.String(), "An etcd endpoint does not answer")

	thaw()
	fixture.Eventually(t, "all is well", func() bool { return in.metric("freshet_cache_lag_seconds") == 0 && !in.report().CutOff })
	require.Contains(t, log.String(), "An etcd endpoint answers again")
}

func TestARestoreBesideAnOldMemberIsNoticedByItsContents(t *testing.T) {
	t.Parallel()
	members := rig.Cluster(t, rig.New, rig.New, rig.New)
	one, two := fixture.NewProxy(t, members[0].URL), fixture.NewProxy(t, members[1].URL)
	in := open(t, one.URL, two.URL, members[2].URL)
	w := fixture.Watch(t, in, fixture.At(fixture.Put(t, in, "ns/kept", ""), ""))
	restore := rig.BackUp(t, members[0], members[1])
	rig.AwaitReady(t, members...)
	fixture.Load(t, fixture.Client(t, rig.URLs(members)...), []string{"ns/a"}, "history=lost")
	fixture.Expect(t, w, "ADDED ns/a")

	rig.Isolate(members, members[2])
	one.Cut()
	two.Cut()
	restore()
	require.NoError(t, members[0].Ready())
	fixture.Load(t, fixture.Client(t, members[0].URL), []string{"ns/a"}, "history=next")
	fixture.Eventually(t, "the old member has ended the feed", func() bool {
		return members[2].Metric(t, "etcd_server_has_leader", "") == 0 && members[2].Metric(t, "etcd_debugging_mvcc_watcher_total", "") == 0
	})
	one.Mend()
	two.Mend()
	fixture.Expect(t, w, "ERROR 410")
}
