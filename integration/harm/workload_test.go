//go:build !race

package harm_test

// This file has the resources whose heap the tests measure.

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/v3/kubernetes"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/registry/generic"
	apistorage "k8s.io/apiserver/pkg/storage"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	gatetesting "k8s.io/component-base/featuregate/testing"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// shape is a way to store and serve pods.
type shape struct {
	name             string
	encoder          runtime.Encoder
	codec            runtime.Codec
	blank, blankList func() runtime.Object
}

var (
	asJSON     = scheme.Codecs.LegacyCodec(corev1.SchemeGroupVersion)
	proto      = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
	asProtobuf = scheme.Codecs.CodecForVersions(proto, proto, corev1.SchemeGroupVersion, corev1.SchemeGroupVersion)

	typed = shape{
		name: "typed", encoder: asProtobuf, codec: asProtobuf,
		blank:     func() runtime.Object { return &corev1.Pod{} },
		blankList: func() runtime.Object { return &corev1.PodList{} },
	}
	untyped = shape{
		name: "unstructured", encoder: asJSON, codec: unstructured.UnstructuredJSONScheme,
		blank:     func() runtime.Object { return &unstructured.Unstructured{} },
		blankList: func() runtime.Object { return &unstructured.UnstructuredList{} },
	}
)

const podLabels = 8

// workload is a resource of pods in etcd. Each write moves a pod in every index.
type workload struct {
	shape
	t        *testing.T
	server   string
	client   *kubernetes.Client
	resource string
	// padding is the length of an annotation that packs well.
	padding int
	// marks has the label "k0" of each pod, as last written.
	marks  []string
	writes int
}

func newWorkload(t *testing.T, server string, s shape, pods int) *workload {
	name := strings.ReplaceAll(fixture.Unique(t), "/", "-")
	return &workload{shape: s, t: t, server: server, client: fixture.Client(t, server), resource: name, marks: make([]string, pods)}
}

func (w *workload) root() string { return "/" + w.resource }

func (w *workload) pod(i int) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "ns", Name: fmt.Sprintf("p%05d", i), UID: uuid.NewUUID(), CreationTimestamp: metav1.Now(),
		Labels: map[string]string{}, Annotations: map[string]string{"padding": strings.Repeat("x", w.padding)},
	}}
	for label := range podLabels {
		pod.Labels[fmt.Sprint("k", label)] = fmt.Sprint(w.writes * (2*label + 1) % 997)
	}
	for _, name := range []string{"app", "proxy"} {
		limits := corev1.ResourceList{"cpu": apiresource.MustParse("100m"), "memory": apiresource.MustParse("64Mi")}
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{
			Name: name, Image: "images/" + name + ":1.2.3", Args: []string{"--verbose", "--id=" + string(uuid.NewUUID())},
			Env:       []corev1.EnvVar{{Name: "POD", Value: pod.Name}, {Name: "MODE", Value: "production"}},
			Resources: corev1.ResourceRequirements{Limits: limits, Requests: limits},
		})
	}
	return pod
}

// write stores pods in turn, each in a revision of its own. It returns their bytes.
func (w *workload) write(count int) (stored int64) {
	const atOnce = 100
	var writing sync.WaitGroup
	defer writing.Wait()
	for range count {
		i := w.writes % len(w.marks)
		// This also keeps two writes of one pod from racing.
		if i%atOnce == 0 {
			writing.Wait()
		}
		pod := w.pod(i)
		data, err := runtime.Encode(w.encoder, pod)
		require.NoError(w.t, err)
		w.marks[i] = pod.Labels["k0"]
		w.writes++
		stored += int64(len(data))
		writing.Go(func() {
			_, err := w.client.Put(w.t.Context(), "/registry"+w.root()+"/ns/"+pod.Name, string(data))
			assert.NoError(w.t, err)
		})
	}
	return stored
}

// open returns a ready store, with an index on so many labels.
func (w *workload) open(decorator generic.StorageDecorator, indexes int) apistorage.Interface {
	store := w.start(decorator, indexes, apistorage.DefaultNamespaceScopedAttr)
	fixture.Eventually(w.t, "the store is ready", func() bool { return store.ReadinessCheck() == nil })
	return store
}

// start returns a store that may still be filling.
func (w *workload) start(decorator generic.StorageDecorator, indexes int, attrs apistorage.AttrFunc) apistorage.Interface {
	// A comparison with etcd comes seconds after the fill. Its page of keys is under neither bound, and would be in some measurements.
	gatetesting.SetFeatureGateDuringTest(w.t, utilfeature.DefaultFeatureGate, features.DetectCacheInconsistency, false)
	config := fixture.Config(w.server)
	config.Codec = w.codec
	config.GroupResource.Resource = w.resource
	indexers := cache.Indexers{}
	for label := range indexes {
		indexers[apistorage.LabelIndex(fmt.Sprint("k", label))] = nil
	}
	store, destroy, err := decorator(config, w.root(), nil, w.blank, w.blankList, attrs, nil, &indexers)
	require.NoError(w.t, err)
	w.t.Cleanup(destroy)
	return store
}

func (w *workload) metric(name string) int64 {
	return int64(fixture.Metric(w.t, name, "resource="+w.resource))
}

// await returns once the cache has every write. It decodes nothing.
func (w *workload) await(store apistorage.Interface) {
	events, err := store.Watch(w.t.Context(), w.root()+"/empty", fixture.WatchList(""))
	require.NoError(w.t, err)
	defer events.Stop()
	fixture.Expect(w.t, events, "END")
}

func (w *workload) checkList(store apistorage.Interface) {
	list := w.blankList()
	require.NoError(w.t, store.GetList(w.t.Context(), w.root(), fixture.At("", ""), list))
	var marks []string
	require.NoError(w.t, meta.EachListItem(list, func(obj runtime.Object) error {
		marks = append(marks, obj.(metav1.Object).GetLabels()["k0"])
		return nil
	}))
	require.Equal(w.t, w.marks, marks)
}

// checkWatchList encodes each initial event, as a watch handler does.
func (w *workload) checkWatchList(store apistorage.Interface) {
	events, err := store.Watch(w.t.Context(), w.root(), fixture.WatchList(""))
	require.NoError(w.t, err)
	defer events.Stop()
	encode := unstructured.UnstructuredJSONScheme.Encode
	for i, mark := range w.marks {
		event := <-events.ResultChan()
		var out bytes.Buffer
		require.NoError(w.t, event.Object.(runtime.CacheableObject).CacheEncode("json", encode, &out))
		require.Contains(w.t, out.String(), fmt.Sprintf(`"name":"p%05d"`, i))
		require.Contains(w.t, out.String(), fmt.Sprintf(`"k0":%q`, mark))
	}
	fixture.Expect(w.t, events, "END")
}
