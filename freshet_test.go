package freshet_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/apis/example"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/egressselector"
	"k8s.io/apiserver/pkg/server/options"
	apistorage "k8s.io/apiserver/pkg/storage"
	etcdmetrics "k8s.io/apiserver/pkg/storage/etcd3/metrics"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

func TestMain(m *testing.M) { fixture.Main(m) }

func TestWrapFollowsTheWatchCacheFlags(t *testing.T) {
	server := fixture.Etcd(t, 0)
	// ApplyTo leaves a global behind, which would dial this etcd at each later scrape.
	defer etcdmetrics.SetStorageMonitorGetter(func() ([]etcdmetrics.Monitor, error) { return nil, nil })
	for name, test := range map[string]struct {
		set  func(*options.EtcdOptions)
		want apistorage.Interface
	}{
		"by default":                 {func(*options.EtcdOptions) {}, &cacher.Cacher{}},
		"--watch-cache=false":        {func(o *options.EtcdOptions) { o.EnableWatchCache = false }, &etcd3.Store{}},
		"--watch-cache-sizes=pods#0": {func(o *options.EtcdOptions) { o.WatchCacheSizes = []string{"pods#0"} }, &etcd3.Store{}},
		"--watch-cache-sizes=jobs#0": {func(o *options.EtcdOptions) { o.WatchCacheSizes = []string{"jobs#0"} }, &cacher.Cacher{}},
	} {
		t.Run(name, func(t *testing.T) {
			etcd := options.NewEtcdOptions(&fixture.Config(server).Config)
			etcd.SkipHealthEndpoints = true
			test.set(etcd)
			config := genericserver.NewConfig(serializer.NewCodecFactory(runtime.NewScheme()))
			require.NoError(t, etcd.ApplyTo(config))

			opts, err := freshet.Wrap(freshet.Wrap(config.RESTOptionsGetter)).GetRESTOptions(fixture.Pods, nil)
			require.NoError(t, err)
			store, _ := kube137.Decorate(t, opts.Decorator, opts.StorageConfig)
			require.IsType(t, test.want, store)
			fixture.Put(t, store, "ns/a", "")
			require.Equal(t, []string{"ns/a"}, fixture.IDs(fixture.List(t, store, fixture.At("", ""))))
		})
	}
}

func TestMistakesAreNamed(t *testing.T) {
	t.Parallel()
	_, err := freshet.Wrap(nil).GetRESTOptions(fixture.Pods, nil)
	require.ErrorContains(t, err, "no getter")

	build := func(prefix string, servers []string, opts ...freshet.Option) error {
		_, _, err := freshet.Decorator(opts...)(fixture.Config(servers...), prefix, fixture.Key, fixture.NewPod, fixture.NewPodList, fixture.Attrs, nil, nil)
		return err
	}
	require.ErrorContains(t, build("/pods", nil), "no etcd servers")
	require.ErrorContains(t, build("", nil), "resource prefix")
	require.ErrorContains(t, build("/pods", nil, freshet.WithHistoryBytes(0)), "positive")
	require.ErrorContains(t, build("/pods", nil, freshet.WithCatchUpRevisions(-1)), "positive")
}

func TestPrivateObjectsArePerResource(t *testing.T) {
	t.Parallel()
	config := fixture.Config(fixture.Etcd(t, 0))
	first := func(private schema.GroupResource) runtime.Object {
		store, _ := kube137.Decorate(t, freshet.Decorator(freshet.WithPrivateObjects(private)), config)
		fixture.Put(t, store, "ns/a", "")
		w := fixture.Watch(t, store, fixture.WatchList(""))
		event := <-w.ResultChan()
		return event.Object
	}
	require.IsType(t, &example.Pod{}, first(fixture.Pods))
	require.Implements(t, (*runtime.CacheableObject)(nil), first(schema.GroupResource{Resource: "jobs"}))
}

func TestTheDecoratorDoesNotWaitForEtcd(t *testing.T) {
	t.Parallel()
	proxy := fixture.NewProxy(t, fixture.Etcd(t, 0))
	proxy.Cut()
	store, destroy, err := freshet.Decorator()(fixture.Config(proxy.URL), "/pods", fixture.Key, fixture.NewPod, fixture.NewPodList, fixture.Attrs, nil, nil)
	require.NoError(t, err)
	defer destroy()
	require.ErrorIs(t, store.ReadinessCheck(), apistorage.ErrStorageNotReady)
	fixture.Expect(t, fixture.Watch(t, store, fixture.WatchList("")), "ERROR 500", "CLOSED")

	proxy.Mend()
	fixture.Eventually(t, "a watch-list is served", func() bool {
		w, err := store.Watch(t.Context(), "/pods", fixture.WatchList(""))
		return err == nil && fixture.Describe(fixture.Next(t, w)) == "END"
	})
	destroy()
}

func TestTheStorageConfigIsHonoured(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	client := fixture.Client(t, server)
	var dials atomic.Int64
	config := fixture.Config(server)
	config.Prefix = "/elsewhere/"
	config.CompactionInterval = 100 * time.Millisecond
	config.LeaseManagerConfig.MaxObjectCount = 3
	config.Transport.EgressLookup = func(egressselector.NetworkContext) (utilnet.DialFunc, error) {
		return func(ctx context.Context, network, address string) (net.Conn, error) {
			dials.Add(1)
			return new(net.Dialer).DialContext(ctx, network, address)
		}, nil
	}
	store, _ := kube137.Decorate(t, freshet.Decorator(), config)
	for _, id := range fixture.Names("ns", 6) {
		require.NoError(t, store.Create(t.Context(), "/pods/"+id, fixture.Pod(id, ""), nil, 3600))
	}

	stored, err := client.KV.Get(t.Context(), "/elsewhere/pods/ns/p00000")
	require.NoError(t, err)
	require.Len(t, stored.Kvs, 1)
	leases, err := client.Leases(t.Context())
	require.NoError(t, err)
	require.Len(t, leases.Leases, 2)
	require.Positive(t, dials.Load())
	fixture.Eventually(t, "etcd is compacted", func() bool { return store.CompactRevision() > stored.Kvs[0].ModRevision })
}

func TestDeclaredIndexesAreAlwaysThere(t *testing.T) {
	server := fixture.Etcd(t, 0)
	fixture.Load(t, fixture.Client(t, server), fixture.Names("ns", 300), "")
	config := fixture.Config(server)
	config.GroupResource.Resource = fixture.Unique(t)
	triggers, indexers := apistorage.IndexerFuncs{"spec.nodeName": nil}, &cache.Indexers{"l:app": nil}
	store, destroy, err := freshet.Decorator()(config, "/pods", fixture.Key, fixture.NewPod, fixture.NewPodList, fixture.Attrs, triggers, indexers)
	require.NoError(t, err)
	defer destroy()
	fixture.Eventually(t, "the store is ready", func() bool { return store.ReadinessCheck() == nil })
	metric := func(name string) float64 { return fixture.Metric(t, name, "resource="+config.GroupResource.Resource) }
	fixture.Eventually(t, "eight more are built on demand", func() bool {
		for i := range 8 {
			fixture.List(t, store, fixture.At("0", fmt.Sprintf("polled%d=x", i)))
		}
		return metric("freshet_indexes") == 10
	})

	examined := metric("apiserver_cache_list_fetched_objects_total")
	byNode := fixture.At("0", "")
	byNode.Predicate.Field = fields.OneTermEqualSelector("spec.nodeName", "n")
	fixture.List(t, store, byNode)
	fixture.List(t, store, fixture.At("0", "app=x"))
	require.Equal(t, examined, metric("apiserver_cache_list_fetched_objects_total"))
}
