package main

import (
	"context"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/storage/names"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// strategy is the same as for a stored resource.
type strategy struct {
	runtime.ObjectTyper
	names.NameGenerator
}

func newStrategy() strategy { return strategy{scheme, names.SimpleNameGenerator} }

func (strategy) NamespaceScoped() bool                                            { return true }
func (strategy) AllowCreateOnUpdate(context.Context) bool                         { return false }
func (strategy) AllowUnconditionalUpdate(context.Context) bool                    { return false }
func (strategy) Canonicalize(runtime.Object)                                      {}
func (strategy) WarningsOnCreate(context.Context, runtime.Object) []string        { return nil }
func (strategy) WarningsOnUpdate(_ context.Context, _, _ runtime.Object) []string { return nil }

func (strategy) GetResetFields() map[fieldpath.APIVersion]*fieldpath.Set {
	return map[fieldpath.APIVersion]*fieldpath.Set{fieldpath.APIVersion(groupVersion.String()): fieldpath.NewSet(fieldpath.MakePathOrDie("status"))}
}

func (strategy) PrepareForCreate(ctx context.Context, obj runtime.Object) {
	if who, known := apirequest.UserFrom(ctx); known {
		keepTenant(obj.(*application), who.GetName())
	}
}

func (strategy) PrepareForUpdate(_ context.Context, obj, old runtime.Object) {
	keepTenant(obj.(*application), old.(*application).Labels[tenantLabel])
}

// keepTenant sets the label if the client has left it out. The view refuses a write that gives an application away.
func keepTenant(app *application, tenant string) {
	app.Labels = labels.Merge(labels.Set{tenantLabel: tenant}, app.Labels)
}

func (strategy) Validate(_ context.Context, obj runtime.Object) field.ErrorList {
	if obj.(*application).Spec.Chart == "" {
		return field.ErrorList{field.Required(field.NewPath("spec", "chart"), "")}
	}
	return nil
}

func (s strategy) ValidateUpdate(ctx context.Context, obj, _ runtime.Object) field.ErrorList {
	return s.Validate(ctx, obj)
}
