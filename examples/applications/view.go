package main

// This file and access.go are the view. The others are what any apiserver needs.

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/view"
)

var (
	helmReleases = schema.GroupVersionResource{Group: "helm.example.com", Version: "v1", Resource: "helmreleases"}
	workloads    = helmReleases.GroupVersion().WithResource("workloads")
)

const (
	// tenantLabel names the user who owns an application. Only releases that have it are applications.
	tenantLabel = "apps.example.com/tenant"
	// releaseLabel names the release that a workload belongs to.
	releaseLabel = "helm.example.com/release"
)

// applications serves the host's release "app-NAME" as the application NAME.
// It is aggregated if the host serves it, so that the host's garbage collector sees it.
func applications(host *rest.Config, aggregated bool) (*view.Writable, error) {
	labelled := view.Share(workloads.GroupResource(), view.FromAPI(view.API{Config: host, Resource: workloads, LabelSelector: releaseLabel}))
	byRelease := labelled.IndexByLabel(releaseLabel)
	bindings := view.Share(roleBindings.GroupResource(), view.FromAPI(view.API{Config: host, Resource: roleBindings}))
	byMember := bindings.Index(members)

	writes := view.Writes{Strategy: newStrategy(), Back: toRelease, Collectors: view.NoneAtView}
	if aggregated {
		writes.Collectors = view.OnBothSides
	}
	return view.NewWritable(view.Config[*unstructured.Unstructured]{
		Source:     view.FromAPI(view.API{Config: host, Resource: helmReleases, LabelSelector: tenantLabel, SameCluster: aggregated}),
		Resource:   groupVersion.WithResource("applications").GroupResource(),
		Namespaced: true,
		New:        func() runtime.Object { return &application{} },
		NewList:    func() runtime.Object { return &applicationList{} },
		Rename:     view.Rename{Name: view.Prefix("app-")},
		UID:        (*unstructured.Unstructured).GetUID, // No UID is made up, so each is derived from the release's.
		Joins:      []view.Join{byRelease, byMember},
		ConvertJoined: func(lookup *view.Lookup, release *unstructured.Unstructured) (runtime.Object, error) {
			return toApplication(release, byRelease.Find(lookup, release.GetNamespace(), release.GetName())), nil
		},
		AccessJoined: func(ctx context.Context, lookup *view.Lookup) (view.Visible, error) {
			return visibleTo(ctx, lookup, byMember)
		},
	}, writes)
}

func toApplication(release *unstructured.Unstructured, workloads []*unstructured.Unstructured) *application {
	app := &application{}
	app.Labels = release.GetLabels()
	app.Annotations = release.GetAnnotations()
	app.Spec.Chart, _, _ = unstructured.NestedString(release.Object, "spec", "chart")
	app.Spec.Replicas, _, _ = unstructured.NestedInt64(release.Object, "spec", "values", "replicas")
	app.Status.Phase, _, _ = unstructured.NestedString(release.Object, "status", "phase")
	for _, workload := range workloads {
		ready, _, _ := unstructured.NestedInt64(workload.Object, "status", "readyReplicas")
		app.Status.ReadyReplicas += ready
	}
	return app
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
