package main

// This file is the view. The others are what any apiserver needs.

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/view"
)

var helmReleases = schema.GroupVersionResource{Group: "helm.example.com", Version: "v1", Resource: "helmreleases"}

// tenantLabel names the user who owns an application. Only releases that have it are applications.
const tenantLabel = "apps.example.com/tenant"

// applications serves the host's release "app-NAME" as the application NAME.
func applications(host *rest.Config) (*view.Writable, error) {
	return view.NewWritable(view.Config[*unstructured.Unstructured]{
		Source:     view.FromAPI(view.API{Config: host, Resource: helmReleases, LabelSelector: tenantLabel}),
		Resource:   groupVersion.WithResource("applications").GroupResource(),
		Namespaced: true,
		New:        func() runtime.Object { return &application{} },
		NewList:    func() runtime.Object { return &applicationList{} },
		Rename:     view.Rename{Name: view.Prefix("app-")},
		Convert:    toApplication,
		Access:     ownOnly,
	}, view.Writes{Strategy: newStrategy(), Back: toRelease})
}

func toApplication(release *unstructured.Unstructured) (runtime.Object, error) {
	app := &application{}
	app.Labels = release.GetLabels()
	app.Annotations = release.GetAnnotations()
	app.Spec.Chart, _, _ = unstructured.NestedString(release.Object, "spec", "chart")
	app.Spec.Replicas, _, _ = unstructured.NestedInt64(release.Object, "spec", "values", "replicas")
	app.Status.Phase, _, _ = unstructured.NestedString(release.Object, "status", "phase")
	return app, nil
}

// toRelease changes only what an application shows, so the rest of a release stays.
func toRelease(served runtime.Object, release *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	app := served.(*application)
	if release == nil {
		release = &unstructured.Unstructured{}
		release.SetGroupVersionKind(helmReleases.GroupVersion().WithKind("HelmRelease"))
	}
	release.SetLabels(app.Labels)
	release.SetAnnotations(app.Annotations)
	return release, errors.Join(
		unstructured.SetNestedField(release.Object, app.Spec.Chart, "spec", "chart"),
		unstructured.SetNestedField(release.Object, app.Spec.Replicas, "spec", "values", "replicas"))
}

// ownOnly shows a tenant its own applications, and an administrator all. The view does not ask it about the control plane.
func ownOnly(ctx context.Context) (view.Visible, error) {
	who, known := apirequest.UserFrom(ctx)
	if !known {
		return nil, apierrors.NewUnauthorized("the request has no user")
	}
	if slices.Contains(who.GetGroups(), user.SystemPrivilegedGroup) {
		return nil, nil
	}
	return func(l labels.Labels, _ fields.Fields) bool { return l.Get(tenantLabel) == who.GetName() }, nil
}
