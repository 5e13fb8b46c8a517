package matrix

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

func onEachVersion(t *testing.T, test func(t *testing.T, etcd *rig.Member)) {
	t.Parallel()
	for _, version := range rig.Versions(t) {
		t.Run(version, func(t *testing.T) { test(t, rig.Etcd(t, version)) })
	}
}

func TestAWatchResumesAfterARestart(t *testing.T) {
	onEachVersion(t, func(t *testing.T, etcd *rig.Member) {
		client := fixture.Client(t, etcd.URL)
		in := open(t, etcd.URL)
		first := fixture.Put(t, in, "ns/a", "")
		fixture.Put(t, in, "ns/b", "")
		fixture.Put(t, in, "ns/a", "v=2")
		last := fixture.Delete(t, in, "ns/b")
		fixture.Touch(t, client)
		in.destroy()

		in = open(t, etcd.URL)
		quiet := fixture.Watch(t, in, fixture.At(last, ""))
		time.Sleep(100 * time.Millisecond) // its read of the history is open now
		behind := fixture.Watch(t, in, fixture.At(first, ""))
		fixture.Expect(t, behind, "ADDED ns/b", "MODIFIED ns/a", "DELETED ns/b")
		for _, id := range []string{"ns/c", "ns/d"} {
			fixture.Put(t, in, id, "")
			fixture.Expect(t, behind, "ADDED "+id)
			fixture.Expect(t, quiet, "ADDED "+id)
		}

		fixture.Compact(t, client, fixture.Revision(t, last))
		in = open(t, etcd.URL)
		fixture.Expect(t, fixture.Watch(t, in, fixture.At(first, "")), "ERROR 410")
		fixture.Expect(t, fixture.Watch(t, in, fixture.At(last, "")), "ADDED ns/c", "ADDED ns/d")
	})
}

func TestARestoreIsNoticed(t *testing.T) {
	t.Parallel()
	// The restored etcd has lost three revisions. Each case writes to it before the cache is back.
	for name, test := range map[string]struct {
		ids   []string
		cause string
	}{
		"etcd is behind":                     {nil, "restore"},
		"etcd has passed the old revision":   {[]string{"ns/w", "ns/x", "ns/y", "ns/z"}, "mismatch"},
		"only the contents are not the same": {[]string{"ns/l0", "ns/l1", "ns/l2"}, "mismatch"},
	} {
		t.Run(name, func(t *testing.T) {
			onEachVersion(t, func(t *testing.T, etcd *rig.Member) {
				proxy := fixture.NewProxy(t, etcd.URL)
				in := open(t, proxy.URL)
				direct := fixture.Client(t, etcd.URL)
				kept := fixture.Put(t, in, "ns/kept", "")
				etcd.Kill()
				backup := filepath.Join(t.TempDir(), "backup")
				require.NoError(t, os.CopyFS(backup, os.DirFS(etcd.Dir)))
				etcd.Start(t)

				w := fixture.Watch(t, in, fixture.At(kept, ""))
				for _, id := range []string{"ns/l0", "ns/l1", "ns/l2"} {
					fixture.Load(t, direct, []string{id}, "history=lost")
					fixture.Expect(t, w, "ADDED "+id)
				}
				require.Zero(t, in.metric("freshet_cache_rebuilds_total"), "a restart is no restore")

				proxy.Cut()
				etcd.Kill()
				etcd.Dir = backup
				etcd.Start(t)
				for _, id := range test.ids {
					fixture.Load(t, direct, []string{id}, "history=next")
				}
				proxy.Mend()
				fixture.Eventually(t, "the rebuilt cache has answered", func() bool {
					rebuilt := in.metric("freshet_cache_rebuilds_total") > 0
					list := &example.PodList{}
					if in.GetList(t.Context(), "/pods", fixture.At("", "history!=next"), list) != nil {
						return false
					}
					require.Equal(t, []string{"ns/kept"}, fixture.IDs(list))
					return rebuilt && in.ReadinessCheck() == nil
				})
				fixture.Expect(t, w, "ERROR 410", "CLOSED")
				require.Equal(t, 1.0, in.metric("freshet_cache_rebuilds_total", "cause="+test.cause))
				require.Equal(t, append([]string{"ns/kept"}, test.ids...), fixture.IDs(fixture.List(t, in, fixture.At("0", ""))))
			})
		})
	}
}

func TestADeletionAtTheCompactionIsNeverSilent(t *testing.T) {
	onEachVersion(t, func(t *testing.T, etcd *rig.Member) {
		proxy := fixture.NewProxy(t, etcd.URL)
		client := fixture.Client(t, etcd.URL)
		for i, stall := range []func(){proxy.Stall, proxy.Cut} {
			in := open(t, proxy.URL)
			id := fmt.Sprint("ns/p", i)
			w := fixture.Watch(t, in, fixture.At("0", ""))
			fixture.Put(t, in, id, "")
			fixture.Expect(t, w, "ADDED "+id)
			stall()
			deleted, err := client.Delete(t.Context(), "/registry/pods/"+id)
			require.NoError(t, err)
			_, err = client.Compact(t.Context(), deleted.Header.Revision, clientv3.WithCompactPhysical())
			require.NoError(t, err)
			proxy.Mend()
			require.Contains(t, []string{"DELETED " + id, "ERROR 410"}, fixture.Describe(fixture.Next(t, w)))
			in.destroy()
		}
	})
}

func TestWatchersOutlastTheirMember(t *testing.T) {
	t.Parallel()
	members := rig.Cluster(t, rig.New, rig.New, rig.New)
	in := open(t, rig.URLs(members)...)
	w := fixture.Watch(t, in, fixture.WatchList(""))
	fixture.Expect(t, w, "END")

	// deliver writes through a member that the fault has spared, and expects the event once.
	written := 0
	deliver := func(victim *rig.Member) {
		written++
		spared := members[(slices.Index(members, victim)+1)%len(members)]
		store := fixture.Store(t, fixture.Config(spared.URL))
		id := fmt.Sprint("ns/p", written)
		defer store.Close()
		fixture.Eventually(t, "a write is taken", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			err := store.Create(ctx, "/pods/"+id, fixture.Pod(id, ""), nil, 0)
			return err == nil || apistorage.IsExist(err)
		})
		fixture.Expect(t, w, "ADDED "+id)
	}
	// Each member has its turn, so the leader and the feed's member are among them.
	for _, victim := range members {
		victim.Kill()
		deliver(victim)
		victim.Start(t)

		mend := rig.Isolate(members, victim)
		fixture.Eventually(t, "the member has lost its leader", func() bool { return victim.Metric(t, "etcd_server_has_leader", "") == 0 })
		deliver(victim)
		mend()
		require.NoError(t, victim.Ready())
	}
	require.Greater(t, members[0].Metric(t, "etcd_server_leader_changes_seen_total", ""), 1.0)

	for _, member := range members {
		member.Kill()
	}
	for _, member := range members {
		require.NoError(t, member.Launch())
	}
	deliver(members[0])
	require.Zero(t, in.metric("freshet_cache_rebuilds_total"))
}

// etcd is in another process here, so the heap is the cache's.
func TestTheHeapFallsBackWhenQuiet(t *testing.T) {
	etcd := rig.Etcd(t, rig.New)
	client := fixture.Client(t, etcd.URL)
	config := fixture.Config(etcd.URL)
	// A busy machine must be able to make the updates within one window.
	config.EventsHistoryWindow = 20 * time.Second
	store, _ := kube137.Decorate(t, freshet.Decorator(), config)
	stalled := fixture.Watch(t, store, fixture.WatchList(""))
	before := fixture.LiveHeap()
	for range 150 {
		fixture.Load(t, client, fixture.Names("ns", 100), "app=x")
	}
	fixture.List(t, store, fixture.At("", ""))
	grown := fixture.LiveHeap() - before
	require.Greater(t, grown, int64(15_000*250), "each update holds at least an entry")
	fixture.Eventually(t, "the heap is back", func() bool { return fixture.LiveHeap()-before < grown/5 })
	fixture.Expect(t, stalled, "END")
	require.Equal(t, watch.Added, fixture.Next(t, stalled).Type)
}
