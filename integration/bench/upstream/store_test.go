// Package upstream_test runs upstream's own storage benchmarks on both layers:
//
//	go test ./bench/upstream -run '^$' -bench . -benchtime 300ms
package upstream_test

import (
	"strconv"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apiserver/pkg/apis/example"
	examplev1 "k8s.io/apiserver/pkg/apis/example/v1"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/storage"
	storagetesting "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/integration/bench/stores"
	"github.com/freshet-io/freshet/integration/rig"
)

// These are a thirtieth of upstream's pods and nodes, so that a pass takes minutes.
const namespaces, podsPerNamespace, nodes = 25, 200, 166

func BenchmarkWriteThroughput(b *testing.B) {
	onEachLayer(b, func(b *testing.B, store storage.Interface, data storagetesting.BenchmarkData) {
		// Upstream feeds its latency tracker from a private hook of its cacher, so there is none here.
		storagetesting.RunBenchmarkWriteThroughput(b.Context(), b, store, data, true, nil)
	})
}

func BenchmarkStoreList(b *testing.B) {
	onEachLayer(b, func(b *testing.B, store storage.Interface, data storagetesting.BenchmarkData) {
		require.NoError(b, storagetesting.PrecreateBenchmarkPods(b.Context(), store, data))
		var all example.PodList
		require.NoError(b, store.GetList(b.Context(), "/pods/", storage.ListOptions{Recursive: true, Predicate: storage.Everything}, &all))
		require.Len(b, all.Items, len(data.Pods))
		require.Equal(b, strconv.Itoa(1+len(data.Pods)), all.ResourceVersion, "the benchmark derives its revisions from the number of pods")
		for _, indexed := range []bool{true, false} {
			b.Run("Indexed="+strconv.FormatBool(indexed), func(b *testing.B) {
				storagetesting.RunBenchmarkStoreList(b.Context(), b, store, data, indexed)
			})
		}
	})
}

// onEachLayer gives each layer the same pods and an empty etcd.
func onEachLayer(b *testing.B, run func(*testing.B, storage.Interface, storagetesting.BenchmarkData)) {
	klog.SetLogger(logr.Discard())
	data := storagetesting.PrepareBenchmarkData(namespaces, podsPerNamespace, nodes)
	b.Run("storage=freshet", func(b *testing.B) { run(b, open(b, freshet.Decorator()), data) })
	b.Run("storage=upstream", func(b *testing.B) { run(b, open(b, registry.StorageWithCacher()), data) })
}

// open builds a store of pods with the indexes that upstream gives these benchmarks.
func open(b *testing.B, decorator generic.StorageDecorator) storage.Interface {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, metav1.SchemeGroupVersion)
	require.NoError(b, example.AddToScheme(scheme))
	require.NoError(b, examplev1.AddToScheme(scheme))
	proto := protobuf.NewSerializer(scheme, scheme)
	etcd := rig.Etcd(b, rig.New, "--quota-backend-bytes=8000000000")
	store, destroy, err := stores.Open(b.Context(), decorator, stores.Resource{
		Etcd: etcd.URL, Name: "pods", Prefix: "/registry", Root: "/pods",
		Codec:    serializer.NewCodecFactory(scheme).CodecForVersions(proto, proto, examplev1.SchemeGroupVersion, example.SchemeGroupVersion),
		New:      func() runtime.Object { return &example.Pod{} },
		NewList:  func() runtime.Object { return &example.PodList{} },
		Attrs:    podAttrs,
		Triggers: storage.IndexerFuncs{"spec.nodeName": func(obj runtime.Object) string { return obj.(*example.Pod).Spec.NodeName }},
		Indexers: &cache.Indexers{
			storage.FieldIndex("spec.nodeName"):      func(obj any) ([]string, error) { return []string{obj.(*example.Pod).Spec.NodeName}, nil },
			storage.FieldIndex("metadata.namespace"): func(obj any) ([]string, error) { return []string{obj.(*example.Pod).Namespace}, nil },
		},
	})
	require.NoError(b, err)
	b.Cleanup(destroy)
	return store
}

func podAttrs(obj runtime.Object) (labels.Set, fields.Set, error) {
	pod := obj.(*example.Pod)
	return pod.Labels, fields.Set{"metadata.name": pod.Name, "metadata.namespace": pod.Namespace, "spec.nodeName": pod.Spec.NodeName}, nil
}
