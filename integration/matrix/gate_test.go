// Package matrix tests the storage layer on each real etcd version.
package matrix

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

func TestMain(m *testing.M) { fixture.Main(m) }

// instance is one apiserver's storage of pods.
type instance struct {
	apistorage.Interface
	t *testing.T
	// name is the resource label of this instance's metrics.
	name    string
	destroy func()
}

func open(t *testing.T, servers ...string) *instance {
	in := &instance{t: t, name: fixture.Unique(t)}
	config := fixture.Config(servers...)
	config.GroupResource.Resource = in.name
	in.Interface, in.destroy = kube137.Decorate(t, freshet.Decorator(), config)
	fixture.Eventually(t, "the capability is known", func() bool {
		status, _ := in.Interface.(*cacher.Cacher).Features().RequestWatchProgress()
		return status.State != feature.Unknown
	})
	return in
}

func (in *instance) metric(name string, with ...string) float64 {
	return fixture.Metric(in.t, name, append(with, "resource="+in.name)...)
}

func expectRefusal(t *testing.T, store apistorage.Interface, opts apistorage.ListOptions, version string) {
	t.Helper()
	w := fixture.Watch(t, store, opts)
	message := fixture.Expect(t, w, "ERROR 500").Object.(*metav1.Status).Message
	for _, part := range []string{"RequestWatchProgress", "found version " + version, "3.5.13"} {
		require.Contains(t, message, part)
	}
	fixture.Expect(t, w, "CLOSED")
}

func TestEachStoreIsJudgedByItsOwnEtcd(t *testing.T) {
	t.Parallel()
	oldEtcd := rig.Etcd(t, rig.Old)
	newEtcd := rig.Etcd(t, rig.New)
	onOld := open(t, oldEtcd.URL)
	onNew := open(t, newEtcd.URL)
	for etcd, store := range map[*rig.Member]*instance{oldEtcd: onOld, newEtcd: onNew} {
		fixture.Put(t, store, "ns/a", "")
		fixture.Touch(t, fixture.Client(t, etcd.URL))
	}
	fixture.Expect(t, fixture.Watch(t, onNew, fixture.WatchList("")), "ADDED ns/a", "END")
	expectRefusal(t, onOld, fixture.WatchList(""), rig.Old)
	require.Equal(t, []string{"ns/a"}, fixture.IDs(fixture.List(t, onOld, fixture.At("", ""))))
	require.Positive(t, newEtcd.ProgressRequests(t))
	require.Zero(t, oldEtcd.ProgressRequests(t))
}

// TestGateTable has a subtest for each row of the table in docs/etcd.md.
func TestGateTable(t *testing.T) {
	t.Parallel()
	for _, version := range rig.Versions(t) {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			etcd := rig.Etcd(t, version)
			client := fixture.Client(t, etcd.URL)
			in := open(t, etcd.URL)
			first := fixture.Put(t, in, "ns/a", "")
			fixture.Eventually(t, "the cache's own list, which checks the fill, is over", func() bool {
				return in.metric("apiserver_storage_consistency_checks_total") > 0
			})

			// row leaves the cache behind etcd, and checks where the objects came from.
			row := func(name string, fromEtcd bool, test func(t *testing.T, current string)) {
				t.Run(name, func(t *testing.T) {
					before := in.etcdLists()
					test(t, fmt.Sprint(fixture.Touch(t, client)))
					require.Equal(t, fromEtcd, in.etcdLists() > before, "whether etcd was listed")
				})
			}
			live := func(t *testing.T, w watch.Interface) {
				fixture.Put(t, in, "ns/live", "")
				fixture.Delete(t, in, "ns/live")
				fixture.Expect(t, w, "ADDED ns/live", "DELETED ns/live")
			}
			supported := supports(version)

			row("watch-list", false, func(t *testing.T, current string) {
				for _, from := range []string{"", "0", first, current} {
					opts := fixture.WatchList("")
					opts.ResourceVersion = from
					if !supported {
						expectRefusal(t, in, opts, version)
						continue
					}
					w := fixture.Watch(t, in, opts)
					fixture.Expect(t, w, "ADDED ns/a", "END")
					live(t, w)
					fixture.List(t, in, fixture.At("", ""))
				}
				require.Equal(t, !supported, in.metric("freshet_watch_lists_refused_total") == 4)
			})
			row("initial events without bookmarks", !supported, func(t *testing.T, _ string) {
				opts := fixture.WatchList("")
				opts.Predicate.AllowWatchBookmarks = false
				for _, opts := range []apistorage.ListOptions{opts, fixture.At("", "")} {
					w := fixture.Watch(t, in, opts)
					fixture.Expect(t, w, "ADDED ns/a")
					live(t, w)
				}
			})
			row("watch from a revision, or without initial events", false, func(t *testing.T, current string) {
				live(t, fixture.Watch(t, in, fixture.At(current, "")))
				fixture.Expect(t, fixture.Watch(t, in, fixture.At(current, "")), "ADDED ns/live", "DELETED ns/live")
				opts := fixture.WatchList("")
				opts.SendInitialEvents = new(false)
				live(t, fixture.Watch(t, in, opts))
			})
			row("consistent list", !supported, func(t *testing.T, current string) {
				list := fixture.List(t, in, fixture.At("", ""))
				require.Equal(t, current, list.ResourceVersion)
				require.Equal(t, []string{"ns/a"}, fixture.IDs(list))
			})
			row("read ahead of the cache", !supported, func(t *testing.T, current string) {
				require.Equal(t, current, fixture.List(t, in, fixture.At(current, "")).ResourceVersion)
			})
			row("progress requests", false, func(t *testing.T, _ string) {
				sent := etcd.ProgressRequests(t)
				fixture.Eventually(t, "the earlier requests have arrived", func() bool {
					before := sent
					time.Sleep(500 * time.Millisecond)
					sent = etcd.ProgressRequests(t)
					return sent == before
				})
				require.Equal(t, supported, sent > 0)
				fixture.List(t, in, fixture.At("0", ""))
				time.Sleep(500 * time.Millisecond)
				require.Equal(t, sent, etcd.ProgressRequests(t), "no reader waits")
				require.Equal(t, supported, in.RequestWatchProgress(t.Context()) == nil)
			})
			require.Equal(t, version >= "3.7", in.metric("etcd_requests_total", "operation=listStream") > 0, "whether RangeStream was used")
		})
	}
}

func supports(version string) bool {
	return feature.ForEtcd(map[string]string{"": version}).State == feature.Supported
}

func (in *instance) etcdLists() float64 {
	return in.metric("etcd_requests_total", "operation=list") + in.metric("etcd_requests_total", "operation=listStream")
}

func (in *instance) becomes(state feature.State) {
	in.t.Helper()
	fixture.Eventually(in.t, "the capability is "+state.String(), func() bool {
		return in.metric("freshet_watch_progress_capability", "state="+state.String()) == 1
	})
}

func switchTo(t *testing.T, member *rig.Member, version string) {
	member.Kill()
	member.Version = version
	member.Start(t)
}

func TestWatchListFollowsAnUpgradeAndADowngrade(t *testing.T) {
	t.Parallel()
	etcd := rig.Etcd(t, rig.Old)
	client := fixture.Client(t, etcd.URL)
	in := open(t, etcd.URL)
	plain := fixture.Watch(t, in, fixture.At(fixture.Put(t, in, "ns/a", ""), ""))
	expectRefusal(t, in, fixture.WatchList(""), rig.Old)

	switchTo(t, etcd, rig.Patched)
	in.becomes(feature.Supported)
	fixture.Touch(t, client)
	fixture.Expect(t, fixture.Watch(t, in, fixture.WatchList("")), "ADDED ns/a", "END")

	// This list comes before any periodic check could have noticed.
	switchTo(t, etcd, rig.Old)
	current := fixture.Touch(t, client)
	require.Equal(t, fmt.Sprint(current), fixture.List(t, in, fixture.At("", "")).ResourceVersion)
	in.becomes(feature.Unsupported)
	expectRefusal(t, in, fixture.WatchList(""), rig.Old)
	require.Zero(t, etcd.ProgressRequests(t))

	fixture.Put(t, in, "ns/b", "")
	fixture.Expect(t, plain, "ADDED ns/b")
	require.Zero(t, in.metric("freshet_cache_rebuilds_total"))
}

func TestOneOldMemberDecidesForItsCluster(t *testing.T) {
	t.Parallel()
	members := rig.Cluster(t, rig.Patched, rig.Old, rig.Patched)
	in := open(t, rig.URLs(members)...)
	fixture.Put(t, in, "ns/a", "")
	fixture.Touch(t, fixture.Client(t, members[0].URL))
	expectRefusal(t, in, fixture.WatchList(""), rig.Old)
	require.Equal(t, []string{"ns/a"}, fixture.IDs(fixture.List(t, in, fixture.At("", ""))))
	for _, member := range members {
		require.Zero(t, member.ProgressRequests(t))
	}

	switchTo(t, members[1], rig.Patched)
	in.becomes(feature.Supported)
	fixture.Expect(t, fixture.Watch(t, in, fixture.WatchList("")), "ADDED ns/a", "END")
}

func TestALoadBalancerDoesNotHideAnOldMember(t *testing.T) {
	t.Parallel()
	old := rig.Etcd(t, rig.Old)
	balancer := fixture.NewProxy(t, old.URL)
	in := open(t, balancer.URL)
	// The feed stays on the old member, while the version check now meets a new one.
	balancer.Aim(rig.Etcd(t, rig.New).URL)
	in.becomes(feature.Supported)
	current := fixture.Touch(t, fixture.Client(t, old.URL))
	require.Equal(t, fmt.Sprint(current), fixture.List(t, in, fixture.At("", "")).ResourceVersion)
	require.Zero(t, old.ProgressRequests(t))
}
