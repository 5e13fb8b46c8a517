package main

// A real server would generate most of this file.

import (
	metaopenapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

var groupVersion = schema.GroupVersion{Group: "apps.example.com", Version: "v1"}

type application struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              struct {
		Chart    string `json:"chart"`
		Replicas int64  `json:"replicas,omitempty"`
	} `json:"spec"`
	Status struct {
		Phase         string `json:"phase,omitempty"`
		ReadyReplicas int64  `json:"readyReplicas,omitempty"`
	} `json:"status,omitzero"`
}

type applicationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []application `json:"items"`
}

func (application) OpenAPIModelName() string     { return "com.example.apps.v1.Application" }
func (applicationList) OpenAPIModelName() string { return "com.example.apps.v1.ApplicationList" }

func (a *application) DeepCopyObject() runtime.Object {
	clone := *a
	clone.ObjectMeta = *a.DeepCopy()
	return &clone
}

func (l *applicationList) DeepCopyObject() runtime.Object {
	clone := &applicationList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, item := range l.Items {
		clone.Items = append(clone.Items, *item.DeepCopyObject().(*application))
	}
	return clone
}

var scheme = func() *runtime.Scheme {
	s := runtime.NewScheme()
	for _, version := range []string{groupVersion.Version, runtime.APIVersionInternal} {
		gv := schema.GroupVersion{Group: groupVersion.Group, Version: version}
		s.AddKnownTypeWithName(gv.WithKind("Application"), &application{})
		s.AddKnownTypeWithName(gv.WithKind("ApplicationList"), &applicationList{})
	}
	metav1.AddToGroupVersion(s, groupVersion)
	metav1.AddToGroupVersion(s, schema.GroupVersion{Version: "v1"})
	return s
}()

// definitions has the schemas, which server-side apply needs.
func definitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	type properties = map[string]spec.Schema
	object := func(p properties) spec.Schema {
		return spec.Schema{SchemaProps: spec.SchemaProps{Type: []string{"object"}, Properties: p}}
	}
	to := func(model string) spec.Schema { return spec.Schema{SchemaProps: spec.SchemaProps{Ref: ref(model)}} }
	text := *spec.StringProperty()
	objectMeta, listMeta, app := metav1.ObjectMeta{}.OpenAPIModelName(), metav1.ListMeta{}.OpenAPIModelName(), application{}.OpenAPIModelName()

	all := metaopenapi.GetOpenAPIDefinitions(ref) // These define the types that every server has.
	all[app] = common.OpenAPIDefinition{Dependencies: []string{objectMeta}, Schema: object(properties{
		"apiVersion": text, "kind": text, "metadata": to(objectMeta),
		"spec":   object(properties{"chart": text, "replicas": *spec.Int64Property()}),
		"status": object(properties{"phase": text, "readyReplicas": *spec.Int64Property()}),
	})}
	all[applicationList{}.OpenAPIModelName()] = common.OpenAPIDefinition{Dependencies: []string{listMeta, app}, Schema: object(properties{
		"apiVersion": text, "kind": text, "metadata": to(listMeta), "items": *spec.ArrayProperty(new(to(app))),
	})}
	return all
}
