package gadgets

import (
	"cmp"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage/names"
	restclient "k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

// Group is an API group with its gadgets.
type Group struct {
	Resource schema.GroupVersionResource
	scheme   *runtime.Scheme
	storage  rest.StorageWithReadiness
}

func newGroup(name string) Group {
	g := Group{Resource: schema.GroupVersionResource{Group: name, Version: "v1", Resource: "gadgets"}}
	g.scheme = newScheme(g.Resource.GroupVersion())
	return g
}

func newGadget() runtime.Object { return &Gadget{} }
func newList() runtime.Object   { return &List{} }

// Stored keeps gadgets in upstream's storage.
func Stored(t testing.TB, name, etcd string) Group {
	g := newGroup(name)
	resource, rules := g.Resource.GroupResource(), strategy{g.scheme, names.SimpleNameGenerator}
	store := &registry.Store{
		NewFunc: newGadget, NewListFunc: newList, DefaultQualifiedResource: resource, SingularQualifiedResource: schema.GroupResource{Group: name, Resource: "gadget"},
		CreateStrategy: rules, UpdateStrategy: rules, DeleteStrategy: rules, TableConvertor: rest.NewDefaultTableConvertor(resource),
	}
	// One Go type serves as both versions, so no conversion clears the kind of an item, as it would in a real server.
	store.Decorator = func(obj runtime.Object) {
		if list, isList := obj.(*List); isList {
			for i := range list.Items {
				list.Items[i].TypeMeta = metav1.TypeMeta{}
			}
		}
	}
	config := fixture.Config(etcd)
	config.GroupResource, config.Codec = resource, serializer.NewCodecFactory(g.scheme).LegacyCodec(g.Resource.GroupVersion())
	options := generic.RESTOptions{StorageConfig: config, Decorator: generic.UndecoratedStorage, ResourcePrefix: "/" + name, EnableGarbageCollection: true}
	require.NoError(t, store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: options}))
	g.storage = store
	return g
}

// Config is that of a view.
type Config = view.Config[*unstructured.Unstructured]

// Prefix starts the name of each gadget's widget.
const Prefix = "v-"

// View serves the widget "v-NAME" as the gadget NAME. Its functions carry labels
// and annotations, and no other metadata. adjust, unless nil, may change all that.
func View(t testing.TB, name string, source *restclient.Config, adjust func(*Config, *view.Writes)) Group {
	g := newGroup(name)
	config := Config{
		Source: view.FromAPI(view.API{Config: source, Resource: rig.Widgets}), Resource: g.Resource.GroupResource(), Namespaced: true,
		New: newGadget, NewList: newList, Rename: view.Rename{Name: view.Prefix(Prefix)}, Convert: Convert,
	}
	writes := view.Writes{Strategy: strategy{g.scheme, names.SimpleNameGenerator}, Back: Back}
	if adjust != nil {
		adjust(&config, &writes)
	}
	storage, err := view.NewWritable(config, writes)
	require.NoError(t, err)
	g.storage = storage
	return g
}

// ReadOnly serves gadgets as a config says, which needs no names and no constructors.
func ReadOnly(t testing.TB, name string, config Config) Group {
	g := newGroup(name)
	config.Resource, config.Namespaced, config.New, config.NewList = g.Resource.GroupResource(), true, newGadget, newList
	storage, err := view.New(config)
	require.NoError(t, err)
	g.storage = storage
	return g
}

type widgetSpec struct {
	Color string `json:"color,omitempty"`
	Size  int64  `json:"size,omitempty"`
	// Note is not in the widgets' schema.
	Note  string `json:"note,omitempty"`
	Extra struct {
		Data  map[string]string `json:"data,omitempty"`
		Parts []Part            `json:"parts,omitempty"`
	} `json:"extra"`
}

// Convert refuses the color "poison".
func Convert(widget *unstructured.Unstructured) (runtime.Object, error) {
	var spec widgetSpec
	content, _ := widget.Object["spec"].(map[string]any)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content, &spec); err != nil || spec.Color == "poison" {
		return nil, cmp.Or(err, errors.New("poison"))
	}
	g := &Gadget{Spec: Spec{Color: spec.Color, Size: spec.Size, Note: spec.Note, Data: spec.Extra.Data, Parts: spec.Extra.Parts}}
	g.Labels, g.Annotations = widget.GetLabels(), widget.GetAnnotations()
	return g, nil
}

// Back undoes Convert.
func Back(served runtime.Object, widget *unstructured.Unstructured) (_ *unstructured.Unstructured, err error) {
	g := served.(*Gadget)
	spec := widgetSpec{Color: g.Spec.Color, Size: g.Spec.Size, Note: g.Spec.Note}
	spec.Extra.Data, spec.Extra.Parts = g.Spec.Data, g.Spec.Parts
	widget = cmp.Or(widget, rig.Widget(""))
	widget.SetLabels(g.Labels)
	widget.SetAnnotations(g.Annotations)
	widget.Object["spec"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&spec)
	return widget, err
}
