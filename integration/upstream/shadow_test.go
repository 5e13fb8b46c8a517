package upstream

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
	"github.com/freshet-io/freshet/internal/wrap"
)

var shadowFor = flag.Duration("duration", 12*time.Second, "how long TestAShadowOfASoundCacheFindsNothing runs")

func TestAShadowWritesNothingToEtcd(t *testing.T) {
	t.Parallel()
	etcd := rig.Etcd(t, rig.New)
	config := fixture.Config(etcd.URL)
	config.GroupResource.Resource = fixture.Unique(t)
	upstream, destroy := kube137.Decorate(t, registry.StorageWithCacher(), config)
	fixture.Put(t, upstream, "ns/a", "")
	writes := func() int { return etcd.Calls(t, "Put", "Txn", "DeleteRange", "Compact", "LeaseGrant") }
	before := writes()
	require.Positive(t, before)

	// Only the shadow is told to compact, so any compaction would be its own.
	compacting := *config
	compacting.CompactionInterval = time.Millisecond
	store, destroy := wrap.NewOptions(nil).Shadow(upstream, destroy, wrap.Resource{
		Config: &compacting, Prefix: "/pods", New: fixture.NewPod, NewList: fixture.NewPodList, Key: fixture.Key, Attrs: fixture.Attrs,
	})
	defer destroy()
	fixture.Eventually(t, "reads have been compared", func() bool {
		fixture.List(t, store, fixture.At("", ""))
		return reportOf(t, config.GroupResource).Shadow.Lists.Compared > 20
	})
	require.Equal(t, before, writes())
}

// traffic makes requests of every kind until ctx ends. They may fail, as etcd restarts.
func traffic(ctx context.Context, store apistorage.Interface) {
	for group.Sleep(ctx, 5*time.Millisecond) {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		id := fmt.Sprintf("ns%d/p%d", rand.N(3), rand.N(20))
		switch key, out := "/pods/"+id, fixture.NewPod(); rand.N(8) {
		case 0, 1, 2:
			_ = store.GuaranteedUpdate(ctx, key, out, true, nil, apistorage.SimpleUpdate(func(old runtime.Object) (runtime.Object, error) {
				pod := fixture.Pod(id, fmt.Sprint("tier=", rand.N(3)))
				pod.Spec.NodeName, pod.UID = fmt.Sprint("node", rand.N(3)), old.(*example.Pod).UID
				if pod.UID == "" {
					pod.UID = types.UID(fmt.Sprint(rand.Uint64()))
				}
				return pod, nil
			}), nil)
		case 3:
			_ = store.Delete(ctx, key, out, nil, apistorage.ValidateAllObjectFunc, nil, apistorage.DeleteOptions{})
		case 4, 5, 6:
			_ = store.Get(ctx, key, apistorage.GetOptions{ResourceVersion: pick("", "0"), IgnoreNotFound: pick(true, false)}, out)
		default:
			listPages(ctx, store, key)
		}
		cancel()
	}
}

func pick[T any](choices ...T) T { return choices[rand.N(len(choices))] }

func listPages(ctx context.Context, store apistorage.Interface, single string) {
	opts := fixture.At(pick("", "0"), pick("", "", "tier=1", "tier!=1", "tier in (0,2)", "none"))
	opts.Predicate.Field = pick(fields.Everything(), fields.Everything(), fields.OneTermEqualSelector("spec.nodeName", "node1"))
	opts.Predicate.Limit = pick[int64](0, 1, 7, 500)
	key := pick("/pods", "/pods", "/pods/ns1", single)
	opts.Recursive = key != single
	for page := 0; page < 3; page++ {
		list := &example.PodList{}
		if store.GetList(ctx, key, opts, list) != nil {
			return
		}
		opts.Predicate.Continue, opts.ResourceVersion, opts.ResourceVersionMatch = list.Continue, "", ""
		if list.Continue == "" {
			opts.ResourceVersion, opts.ResourceVersionMatch = list.ResourceVersion, pick(metav1.ResourceVersionMatchExact, metav1.ResourceVersionMatchNotOlderThan)
		}
	}
}

func TestAShadowOfASoundCacheFindsNothing(t *testing.T) {
	t.Parallel()
	etcd := rig.Etcd(t, rig.New)
	client := fixture.Client(t, etcd.URL)
	config := fixture.Config(etcd.URL)
	config.GroupResource.Resource = fixture.Unique(t)
	faults := []func(){
		func() {
			etcd.Kill()
			etcd.Start(t)
		},
		func() { fixture.Compact(t, client, fixture.Touch(t, client)) },
		func() { // Several objects come in one revision, and go in another.
			lease, err := client.Grant(t.Context(), 60)
			require.NoError(t, err)
			fixture.Load(t, client, fixture.Names("leased", 10), "", clientv3.WithLease(lease.ID))
			_, err = client.Revoke(t.Context(), lease.ID)
			require.NoError(t, err)
		},
	}
	var total report.Shadow
	rounds := 0
	for end := time.Now().Add(*shadowFor); time.Now().Before(end) || total.Events.Compared == 0; rounds++ {
		// Each round is a restart of the server, under another one's writes.
		store, destroy := kube137.Decorate(t, decoratorFor(t, config.GroupResource, "--freshet-mode=shadow"), config)
		ctx, stop := context.WithCancel(t.Context())
		var clients sync.WaitGroup
		for _, each := range []apistorage.Interface{store, store, fixture.Store(t, config)} {
			clients.Go(func() { traffic(ctx, each) })
		}
		for _, next := range rand.Perm(len(faults)) {
			time.Sleep(time.Second + rand.N(3*time.Second))
			faults[next]()
		}
		time.Sleep(time.Second)
		stop()
		clients.Wait()

		found := reportOf(t, config.GroupResource).Shadow
		require.Nil(t, found.Last)
		require.False(t, found.Panicked)
		for sum, counts := range map[*report.Comparisons]report.Comparisons{&total.Gets: found.Gets, &total.Lists: found.Lists, &total.Events: found.Events} {
			sum.Compared += counts.Compared
			sum.Skipped += counts.Skipped
		}
		total.Objects += found.Objects
		destroy()
	}
	t.Logf("%d rounds: %+v", rounds, total)
	require.NotContains(t, []int64{total.Gets.Compared, total.Lists.Compared, total.Objects}, int64(0))
}

func TestAPassOverASoundCacheReadsNoObjectFromEtcd(t *testing.T) {
	t.Parallel()
	const objects = 1000
	for _, version := range []string{rig.Old, rig.New} {
		etcd := rig.Etcd(t, version)
		fixture.Load(t, fixture.Client(t, etcd.URL), fixture.Names("idle", objects), "")
		config := fixture.Config(etcd.URL)
		config.GroupResource.Resource = fixture.Unique(t) + version
		kube137.Decorate(t, decoratorFor(t, config.GroupResource, "--freshet-mode=shadow"), config)
		fixture.Eventually(t, "it is alike on "+version, func() bool { return reportOf(t, config.GroupResource).Shadow.Verdict == report.Alike })
		require.EqualValues(t, objects, reportOf(t, config.GroupResource).Shadow.Objects)
		require.Less(t, etcd.Calls(t, "Range"), objects/20)
	}
}
