package main

import (
	"maps"
	"slices"

	metaopenapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// A real server would generate most of this file.

var (
	groupVersion = schema.GroupVersion{Group: "fleet.example.com", Version: "v1"}
	scheme       = runtime.NewScheme()
	// models has the OpenAPI schema of each kind.
	models = map[string]common.OpenAPIDefinition{}
)

// Kinds differ only in their spec.
type kind interface{ kind() string }

type (
	machine struct {
		Address string `json:"address"`
		Ready   bool   `json:"ready"`
	}
	endpoint struct {
		URL string `json:"url"`
	}
	replica machine
	device  struct {
		Model string `json:"model"`
	}
	inventory struct {
		// Sandboxes has the image of each, by its name.
		Sandboxes map[string]string `json:"sandboxes,omitempty"`
	}
	sandbox struct {
		Image   string `json:"image"`
		Machine string `json:"machine"`
		Address string `json:"address,omitempty"`
	}
)

func (machine) kind() string   { return "Machine" }
func (endpoint) kind() string  { return "Endpoint" }
func (replica) kind() string   { return "Replica" }
func (device) kind() string    { return "Device" }
func (inventory) kind() string { return "Inventory" }
func (sandbox) kind() string   { return "Sandbox" }

type object[K kind] struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              K `json:"spec"`
}

type list[K kind] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []object[K] `json:"items"`
}

func newObject[K kind]() runtime.Object { return &object[K]{} }
func newList[K kind]() runtime.Object   { return &list[K]{} }

func (o *object[K]) DeepCopyObject() runtime.Object {
	clone := &object[K]{o.TypeMeta, *o.DeepCopy(), o.Spec}
	// No other spec has more than plain fields.
	if spec, ok := any(&clone.Spec).(*inventory); ok {
		spec.Sandboxes = maps.Clone(spec.Sandboxes)
	}
	return clone
}

func (l *list[K]) DeepCopyObject() runtime.Object {
	items := slices.Clone(l.Items)
	for i := range items {
		items[i] = *items[i].DeepCopyObject().(*object[K])
	}
	return &list[K]{l.TypeMeta, *l.DeepCopy(), items}
}

func (o object[K]) OpenAPIModelName() string { return "com.example.fleet.v1." + o.Spec.kind() }
func (list[K]) OpenAPIModelName() string     { return object[K]{}.OpenAPIModelName() + "List" }

func register[K kind](fields map[string]spec.Schema) {
	var o object[K]
	for _, gv := range []schema.GroupVersion{groupVersion, {Group: groupVersion.Group, Version: runtime.APIVersionInternal}} {
		scheme.AddKnownTypeWithName(gv.WithKind(o.Spec.kind()), &object[K]{})
		scheme.AddKnownTypeWithName(gv.WithKind(o.Spec.kind()+"List"), &list[K]{})
	}
	open := spec.Schema{SchemaProps: spec.SchemaProps{Type: []string{"object"}}}
	open.AddExtension("x-kubernetes-preserve-unknown-fields", true)
	withProperties := func(properties map[string]spec.Schema) spec.Schema {
		return spec.Schema{SchemaProps: spec.SchemaProps{Type: []string{"object"}, Properties: properties}}
	}
	models[list[K]{}.OpenAPIModelName()] = common.OpenAPIDefinition{Schema: open}
	models[o.OpenAPIModelName()] = common.OpenAPIDefinition{Schema: withProperties(map[string]spec.Schema{
		"apiVersion": *spec.StringProperty(), "kind": *spec.StringProperty(), "metadata": open, "spec": withProperties(fields),
	})}
}

func init() {
	text := *spec.StringProperty()
	flag := *spec.BooleanProperty()
	register[machine](map[string]spec.Schema{"address": text, "ready": flag})
	register[replica](map[string]spec.Schema{"address": text, "ready": flag})
	register[endpoint](map[string]spec.Schema{"url": text})
	register[device](map[string]spec.Schema{"model": text})
	register[inventory](map[string]spec.Schema{"sandboxes": *spec.MapProperty(&text)})
	register[sandbox](map[string]spec.Schema{"image": text, "machine": text, "address": text})
	metav1.AddToGroupVersion(scheme, groupVersion)
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
}

func definitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	all := metaopenapi.GetOpenAPIDefinitions(ref) // These define the types that every server has.
	maps.Copy(all, models)
	return all
}
