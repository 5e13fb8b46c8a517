package controllercache_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/freshet-io/freshet/freshettest"
)

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	log.SetLogger(logr.Discard())
	m.Run()
}

var version = schema.GroupVersion{Group: "example.com", Version: "v1"}

// Widget is namespaced. A Zone has the same fields, no namespace and no Go type.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Settings          []string `json:"settings"`
}

type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Widget `json:"items"`
}

func (w *Widget) DeepCopyObject() runtime.Object {
	return &Widget{w.TypeMeta, *w.DeepCopy(), slices.Clone(w.Settings)}
}

func (l *WidgetList) DeepCopyObject() runtime.Object {
	list := &WidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, w := range l.Items {
		list.Items = append(list.Items, *w.DeepCopyObject().(*Widget))
	}
	return list
}

func newScheme() *runtime.Scheme {
	types := runtime.NewScheme()
	types.AddKnownTypes(version, &Widget{}, &WidgetList{})
	metav1.AddToGroupVersion(types, version)
	return types
}

// form is one way to read a kind.
type form struct{ kind, name string }

var forms = []form{{"Widget", "typed"}, {"Widget", "unstructured"}, {"Widget", "metadata"}, {"Zone", "unstructured"}}

func (f form) object() client.Object {
	obj := map[string]client.Object{"typed": &Widget{}, "unstructured": &unstructured.Unstructured{}, "metadata": &metav1.PartialObjectMetadata{}}[f.name]
	obj.GetObjectKind().SetGroupVersionKind(version.WithKind(f.kind))
	return obj
}

func (f form) list() client.ObjectList {
	list := map[string]client.ObjectList{"typed": &WidgetList{}, "unstructured": &unstructured.UnstructuredList{}, "metadata": &metav1.PartialObjectMetadataList{}}[f.name]
	list.GetObjectKind().SetGroupVersionKind(version.WithKind(f.kind + "List"))
	return list
}

type server struct {
	config *rest.Config
	client client.Client
}

func startServer(t *testing.T, options ...freshettest.Option) server {
	config := freshettest.StartEtcd(t, options...).StartServer(t, freshettest.ReadCRDs(t, "testdata/crds.yaml")...)
	config.QPS = -1
	c, err := client.New(config, client.Options{})
	require.NoError(t, err)
	return server{config, c}
}

// newObject returns one with so many settings, of about 30 bytes each.
func newObject(kind, namespace, name string, labels map[string]string, settings int) *unstructured.Unstructured {
	obj := form{kind, "unstructured"}.object().(*unstructured.Unstructured)
	if kind == "Widget" {
		obj.SetNamespace(namespace)
	}
	obj.SetName(name)
	obj.SetLabels(labels)
	var all []string
	for i := range settings {
		all = append(all, fmt.Sprint("https://service.example/api/", i))
	}
	_ = unstructured.SetNestedStringSlice(obj.Object, all, "settings") // It fails only below a field that is no map.
	return obj
}

// start runs a cache until the test ends.
func start(t *testing.T, c cache.Cache) {
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, c.Start(t.Context())) })
	t.Cleanup(running.Wait)
	require.True(t, c.WaitForCacheSync(t.Context()))
}
