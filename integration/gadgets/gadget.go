// Package gadgets is an apiserver for tests. It serves one type under any number
// of API groups, each as a view of widgets or as a stored resource.
package gadgets

import (
	"context"
	"maps"
	"reflect"
	"slices"

	metaopenapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// Gadget is the served type.
type Gadget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              Spec `json:"spec"`
}

// Spec has a field of each kind that server-side apply knows.
type Spec struct {
	Color string            `json:"color,omitempty"`
	Size  int64             `json:"size,omitempty"`
	Data  map[string]string `json:"data,omitempty"`
	Parts []Part            `json:"parts,omitempty"`
	// A view loses Hint in Back, and Note at the source.
	Hint string `json:"hint,omitempty"`
	Note string `json:"note,omitempty"`
}

// Part is an item of a list with keys.
type Part struct {
	Name  string `json:"name"`
	Value string `json:"value,omitempty"`
}

// List has gadgets.
type List struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Gadget `json:"items"`
}

// OpenAPIModelName names the schema.
func (Gadget) OpenAPIModelName() string { return "com.example.v1.Gadget" }

// OpenAPIModelName names the schema.
func (List) OpenAPIModelName() string { return "com.example.v1.GadgetList" }

// DeepCopyObject implements runtime.Object.
func (g *Gadget) DeepCopyObject() runtime.Object {
	clone := *g
	clone.ObjectMeta, clone.Spec.Data, clone.Spec.Parts = *g.DeepCopy(), maps.Clone(g.Spec.Data), slices.Clone(g.Spec.Parts)
	return &clone
}

// DeepCopyObject implements runtime.Object.
func (l *List) DeepCopyObject() runtime.Object {
	clone := &List{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy(), Items: slices.Clone(l.Items)}
	for i := range l.Items {
		clone.Items[i] = *l.Items[i].DeepCopyObject().(*Gadget)
	}
	return clone
}

func definitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	type properties = map[string]spec.Schema
	object := func(p properties) spec.Schema {
		return spec.Schema{SchemaProps: spec.SchemaProps{Type: []string{"object"}, Properties: p}}
	}
	to := func(model string) spec.Schema { return spec.Schema{SchemaProps: spec.SchemaProps{Ref: ref(model)}} }
	text := *spec.StringProperty()
	parts := spec.ArrayProperty(new(object(properties{"name": text, "value": text})))
	parts.Extensions = spec.Extensions{"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": []any{"name"}}
	objectMeta, listMeta, gadget := metav1.ObjectMeta{}.OpenAPIModelName(), metav1.ListMeta{}.OpenAPIModelName(), Gadget{}.OpenAPIModelName()

	all := metaopenapi.GetOpenAPIDefinitions(ref)
	all[gadget] = common.OpenAPIDefinition{Dependencies: []string{objectMeta}, Schema: object(properties{
		"apiVersion": text, "kind": text, "metadata": to(objectMeta),
		"spec": object(properties{"color": text, "size": *spec.Int64Property(), "data": *spec.MapProperty(&text), "parts": *parts, "hint": text, "note": text}),
	})}
	all[List{}.OpenAPIModelName()] = common.OpenAPIDefinition{Dependencies: []string{listMeta, gadget}, Schema: object(properties{
		"apiVersion": text, "kind": text, "metadata": to(listMeta), "items": *spec.ArrayProperty(new(to(gadget))),
	})}
	return all
}

// strategy refuses the color "invalid", and warns of "pink".
type strategy struct {
	runtime.ObjectTyper
	names.NameGenerator
}

func (strategy) NamespaceScoped() bool                         { return true }
func (strategy) AllowCreateOnUpdate(context.Context) bool      { return false }
func (strategy) AllowUnconditionalUpdate(context.Context) bool { return false }
func (strategy) Canonicalize(runtime.Object)                   {}

func (strategy) PrepareForCreate(_ context.Context, obj runtime.Object) { obj.(*Gadget).Generation = 1 }

func (strategy) PrepareForUpdate(_ context.Context, obj, old runtime.Object) {
	next := obj.(*Gadget)
	if len(next.Spec.Data) == 0 {
		next.Spec.Data = nil
	}
	if len(next.Spec.Parts) == 0 {
		next.Spec.Parts = nil
	}
	if !reflect.DeepEqual(next.Spec, old.(*Gadget).Spec) {
		next.Generation++
	}
}

func (strategy) WarningsOnCreate(_ context.Context, obj runtime.Object) []string {
	if obj.(*Gadget).Spec.Color == "pink" {
		return []string{"pink fades"}
	}
	return nil
}

func (s strategy) WarningsOnUpdate(ctx context.Context, obj, _ runtime.Object) []string {
	return s.WarningsOnCreate(ctx, obj)
}

func (strategy) Validate(_ context.Context, obj runtime.Object) field.ErrorList {
	if obj.(*Gadget).Spec.Color == "invalid" {
		return field.ErrorList{field.Invalid(field.NewPath("spec", "color"), "invalid", "it is no color")}
	}
	return nil
}

func (s strategy) ValidateUpdate(ctx context.Context, obj, _ runtime.Object) field.ErrorList {
	return s.Validate(ctx, obj)
}
