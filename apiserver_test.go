package freshet_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/sharding"
	apistorage "k8s.io/apiserver/pkg/storage"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	gatetesting "k8s.io/component-base/featuregate/testing"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

func TestManyStoresShareAFewConnections(t *testing.T) {
	server := fixture.Etcd(t, 0)
	client := fixture.Client(t, server)
	proxy := fixture.NewProxy(t, server)
	group := fixture.Unique(t)
	var stores []apistorage.Interface
	for i := range 200 {
		config := fixture.Config(proxy.URL)
		config.Prefix = fmt.Sprint("/tenant", i)
		config.GroupResource.Group = group
		store, _ := kube137.Decorate(t, freshet.Decorator(), config)
		stores = append(stores, store)
	}
	for _, store := range stores {
		current := fixture.Touch(t, client)
		require.Equal(t, fmt.Sprint(current), fixture.List(t, store, fixture.At("", "")).ResourceVersion)
		require.LessOrEqual(t, proxy.Connections(), 4)
	}
	require.EqualValues(t, len(stores), fixture.Metric(t, "apiserver_watch_cache_consistent_read_total", "group="+group, "fallback=false"))
}

func TestShardsSplitListsAndWatches(t *testing.T) {
	gatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.ShardedListAndWatch, true)
	config := fixture.Config(fixture.Etcd(t, 0))
	cached, _ := kube137.Decorate(t, freshet.Decorator(), config)
	before := fixture.List(t, cached, fixture.At("", "")).ResourceVersion
	var all []string
	for i := range 20 {
		all = append(all, fmt.Sprintf("%c-team/a", 'a'+i))
		fixture.Put(t, cached, all[i], "")
	}
	for _, store := range []apistorage.Interface{cached, fixture.Store(t, config)} {
		var union []string
		for _, bounds := range []string{"'0x0000000000000000', '0x8000000000000000'", "'0x8000000000000000', '0x10000000000000000'"} {
			shard, err := sharding.Parse("shardRange(object.metadata.namespace, " + bounds + ")")
			require.NoError(t, err)
			sharded := func(opts apistorage.ListOptions) apistorage.ListOptions {
				opts.Predicate.ShardSelector = shard
				return opts
			}
			now := sharded(fixture.At("", ""))
			initial := sharded(fixture.WatchList(""))
			replay := sharded(fixture.At(before, ""))

			list := fixture.List(t, store, now)
			require.NotEmpty(t, list.Items)
			require.Equal(t, shard.String(), list.ShardInfo.Selector)
			added := fixture.Prefixed("ADDED", fixture.IDs(list))
			fixture.Expect(t, fixture.Watch(t, store, replay), added...)
			fixture.Expect(t, fixture.Watch(t, store, initial), append(added, "END")...)
			union = append(union, fixture.IDs(list)...)
		}
		require.ElementsMatch(t, all, union)
	}
}

func TestRequestsAreTraced(t *testing.T) {
	t.Parallel()
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	config := fixture.Config(fixture.Etcd(t, 0))
	config.Transport.TracerProvider = provider
	store, _ := kube137.Decorate(t, freshet.Decorator(), config)

	ctx, request := provider.Tracer("test").Start(t.Context(), "request")
	require.NoError(t, store.Create(ctx, "/pods/ns/a", fixture.Pod("ns/a", ""), nil, 0))
	require.NoError(t, store.GetList(ctx, "/pods", fixture.At("", ""), &example.PodList{}))
	var names []string
	for _, span := range spans.Ended() {
		if span.SpanContext().TraceID() == request.SpanContext().TraceID() {
			names = append(names, span.Name())
		}
	}
	require.ElementsMatch(t, []string{"Create etcd3", "etcdserverpb.KV/Txn", "cacher.GetList", "etcdserverpb.KV/Range"}, names)
}

func TestARegistryHookMayEditPrivateObjects(t *testing.T) {
	t.Parallel()
	config := fixture.Config(fixture.Etcd(t, 0))
	store, _ := kube137.Decorate(t, freshet.Decorator(freshet.WithPrivateObjects(fixture.Pods)), config)
	fixture.Put(t, store, "ns/a", "hooks=x")
	hook := func(obj runtime.Object) error {
		obj.(*example.Pod).Labels["hooks"] += "x"
		return nil
	}
	pods := &registry.Store{
		NewFunc: fixture.NewPod, NewListFunc: fixture.NewPodList, Storage: registry.DryRunnableStorage{Storage: store},
		KeyRootFunc: func(context.Context) string { return "/pods" },
		PredicateFunc: func(labels.Selector, fields.Selector) apistorage.SelectionPredicate {
			return fixture.At("", "").Predicate
		},
		Decorator: func(obj runtime.Object) {
			// An event's object is no list.
			if err := meta.EachListItem(obj, hook); err != nil {
				_ = hook(obj)
			}
		},
	}
	for range 2 {
		list, err := pods.List(t.Context(), &metainternal.ListOptions{})
		require.NoError(t, err)
		require.Equal(t, "xx", list.(*example.PodList).Items[0].Labels["hooks"])
		w, err := pods.Watch(t.Context(), &metainternal.ListOptions{})
		require.NoError(t, err)
		event := fixture.Expect(t, w, "ADDED ns/a")
		require.Equal(t, "xx", event.Object.(*example.Pod).Labels["hooks"])
		w.Stop()
	}
}
