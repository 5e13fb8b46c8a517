package datatest

// This file edits listed objects in place, on Freshet and on upstream.

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/v3/kubernetes"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	apistorage "k8s.io/apiserver/pkg/storage"
	"pgregory.net/rapid"

	"github.com/freshet-io/freshet/internal/testkit/api"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

var (
	pods       = api.Resource{Kind: corev1.SchemeGroupVersion.WithKind("Pod")}
	configMaps = api.Resource{Kind: corev1.SchemeGroupVersion.WithKind("ConfigMap")}
	widgets    = api.Resource{Kind: schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"}}
	resources  = []api.Resource{pods, configMaps, widgets}
)

// alike returns an object that equals all others in as many parts as it can.
func alike(r api.Resource, name string) runtime.Object {
	metadata := metav1.ObjectMeta{Namespace: "ns", Name: name, Labels: map[string]string{"app": "web"}, Annotations: map[string]string{"app": "web"}}
	metadata.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "web", FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(`{"f:metadata":{}}`)}}
	amounts := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
	container := corev1.Container{
		Args: []string{"serve"}, Resources: corev1.ResourceRequirements{Requests: amounts, Limits: amounts},
		SecurityContext: &corev1.SecurityContext{RunAsUser: new(int64(1))},
	}
	pod := &corev1.Pod{ObjectMeta: metadata, Spec: corev1.PodSpec{Containers: []corev1.Container{container, container}, NodeSelector: metadata.Labels}}
	switch r.Kind {
	case pods.Kind:
		return pod
	case configMaps.Kind:
		return &corev1.ConfigMap{
			ObjectMeta: metadata, Data: map[string]string{"ca": strings.Repeat("bundle", 1000)}, BinaryData: map[string][]byte{"a": {1}, "b": {1}},
		}
	}
	content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(pod) // A pod converts.
	widget := &unstructured.Unstructured{Object: content}
	widget.SetGroupVersionKind(r.Kind)
	return widget
}

// layer is the three resources on one storage layer, under a prefix of their own.
type layer struct {
	t      require.TestingT
	client *kubernetes.Client
	prefix string
	stores map[schema.GroupVersionKind]*registry.Store
}

func newLayer(t *testing.T, etcd string, decorator generic.StorageDecorator) *layer {
	l := &layer{t: t, client: fixture.Client(t, etcd), prefix: "/" + fixture.Unique(t), stores: map[schema.GroupVersionKind]*registry.Store{}}
	for _, r := range resources {
		store, err := r.Registry(t.Context(), decorator, etcd, l.prefix)
		require.NoError(t, err)
		t.Cleanup(store.Destroy)
		l.stores[r.Kind] = store
	}
	return l
}

func (l *layer) below(r api.Resource) apistorage.Interface { return l.stores[r.Kind].Storage.Storage }

// reset writes a resource's objects anew, and returns the revision of that.
func (l *layer) reset(r api.Resource, count int) (revision int64) {
	for i := range count {
		name := fmt.Sprintf("o%03d", i)
		resp, err := l.client.Put(context.Background(), l.prefix+r.Path()+"/ns/"+name, runtime.EncodeOrDie(r.Codec(), alike(r, name)))
		require.NoError(l.t, err)
		revision = resp.Header.Revision
	}
	return revision
}

// list returns the items as a hook or a lister has them.
func (l *layer) list(r api.Resource, resourceVersion string) []runtime.Object {
	list := l.stores[r.Kind].NewList()
	opts := apistorage.ListOptions{ResourceVersion: resourceVersion, Recursive: true, Predicate: apistorage.Everything}
	require.NoError(l.t, l.below(r).GetList(context.Background(), r.Path(), opts, list))
	items, err := meta.ExtractList(list)
	require.NoError(l.t, err)
	return items
}

func (l *layer) get(r api.Resource, name, resourceVersion string) runtime.Object {
	out := r.New()
	require.NoError(l.t, l.below(r).Get(context.Background(), r.Path()+"/ns/"+name, apistorage.GetOptions{ResourceVersion: resourceVersion}, out))
	return out
}

// update changes one number, starting from the cached object. It returns what is stored.
func (l *layer) update(r api.Resource, name string) runtime.Object {
	require.NoError(l.t, l.below(r).GuaranteedUpdate(context.Background(), r.Path()+"/ns/"+name, r.New(), false, nil,
		apistorage.SimpleUpdate(func(obj runtime.Object) (runtime.Object, error) {
			obj.(metav1.Object).SetGeneration(obj.(metav1.Object).GetGeneration() + 1)
			return obj, nil
		}), nil))
	return l.get(r, name, "")
}

// text leaves out the resource version, which differs between layers.
func text(r api.Resource, obj runtime.Object) string {
	obj = obj.DeepCopyObject()
	obj.(metav1.Object).SetResourceVersion("")
	return runtime.EncodeOrDie(r.Codec(), obj)
}

func (m Minor) eachListedPodTakesALabelOfItsOwn(t *testing.T) {
	t.Parallel()
	l := newLayer(t, fixture.Etcd(t, 0), m.Decorator())
	l.reset(pods, 100)
	l.reset(configMaps, 1)
	l.list(configMaps, "")
	list, err := l.stores[pods.Kind].List(t.Context(), nil)
	require.NoError(t, err)
	require.Len(t, list.(*corev1.PodList).Items, 100)
	// A registry's hook or a lister does this.
	for _, pod := range list.(*corev1.PodList).Items {
		pod.Labels["name"] = pod.Name
		pod.Spec.Containers[0].Resources.Requests[corev1.ResourceMemory] = resource.MustParse("1Gi")
	}
	for _, pod := range list.(*corev1.PodList).Items {
		require.Equal(t, pod.Name, pod.Labels["name"])
		require.Len(t, pod.Annotations, 1)
		require.Len(t, pod.Spec.Containers[0].Resources.Requests, 2)
		require.Len(t, pod.Spec.Containers[0].Resources.Limits, 1)
		require.Len(t, pod.Spec.Containers[1].Resources.Requests, 1)
	}
	untouched := map[string]string{"app": "web"}
	require.Equal(t, untouched, l.list(configMaps, "")[0].(metav1.Object).GetLabels())
	require.Equal(t, untouched, l.update(configMaps, "o000").(metav1.Object).GetLabels())
}

// edits lists, in a fixed order, a change in place for each map, slice and pointer in a value.
func edits(v reflect.Value) (all []func()) {
	switch v.Kind() {
	case reflect.Interface, reflect.Pointer:
		if v.IsNil() {
			return nil
		}
		if v.Elem().CanInt() && v.Elem().CanSet() {
			return []func(){func() { v.Elem().SetInt(7) }}
		}
		return edits(v.Elem())
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				all = append(all, edits(value)...)
			}
		}
	case reflect.Slice:
		for i := range v.Len() {
			all = append(all, v.Index(i).SetZero)
			all = append(all, edits(v.Index(i))...)
		}
	case reflect.Map:
		byName := map[string]reflect.Value{}
		for _, key := range v.MapKeys() {
			byName[key.String()] = key
		}
		for _, name := range slices.Sorted(maps.Keys(byName)) {
			// Without these, an object could not be encoded or told from the others.
			if !slices.Contains([]string{"apiVersion", "kind", "metadata", "name", "namespace", "resourceVersion"}, name) {
				all = append(all, func() { v.SetMapIndex(byName[name], reflect.Value{}) })
			}
			all = append(all, edits(v.MapIndex(byName[name]))...)
		}
	}
	return all
}

// A failure prints its seed, which -rapid.seed runs again.
func (m Minor) editsInPlaceReachWhatTheyReachUpstream(t *testing.T) {
	t.Parallel()
	const objects = 4
	etcd := fixture.Etcd(t, 0)
	theirs := newLayer(t, etcd, registry.StorageWithCacher())
	ours := []*layer{
		newLayer(t, etcd, m.Decorator()),
		newLayer(t, etcd, m.Bounded(1)),
		newLayer(t, etcd, m.Decoded(schema.GroupResource{Resource: "pod"}, schema.GroupResource{Resource: "widget.example.com"})),
	}
	rapid.Check(t, func(t *rapid.T) {
		type edit struct{ Resource, Object, Place int }
		plan := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) edit {
			return edit{rapid.IntRange(0, 2).Draw(t, "resource"), rapid.IntRange(0, objects-1).Draw(t, "object"), rapid.IntRange(0, 100).Draw(t, "place")}
		}), 1, 8).Draw(t, "edits")

		// run returns all that the layer shows afterwards.
		run := func(l *layer) (shown []string) {
			l.t = t
			var listed [][]runtime.Object
			for _, r := range resources {
				listed = append(listed, l.list(r, fmt.Sprint(l.reset(r, objects))))
			}
			edited := map[[2]int]bool{}
			for _, e := range plan {
				possible := edits(reflect.ValueOf(listed[e.Resource][e.Object]))
				if len(possible) > 0 {
					possible[e.Place%len(possible)]()
				}
				edited[[2]int{e.Resource, e.Object}] = true
			}
			for i, r := range resources {
				again := l.list(r, "0")
				for j, obj := range listed[i] {
					// This covers the other fields of an edited object.
					shown = append(shown, text(r, obj))
					if name := fmt.Sprintf("o%03d", j); !edited[[2]int{i, j}] {
						shown = append(shown, text(r, again[j]), text(r, l.get(r, name, "0")), text(r, l.update(r, name)))
					}
				}
			}
			return shown
		}
		want := run(theirs)
		for _, l := range ours {
			require.Equal(t, want, run(l))
		}
	})
}
