package write

// This file turns a served object into the source object to write.

import (
	"cmp"
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/view/internal/api"
	"github.com/freshet-io/freshet/view/internal/collector"
	"github.com/freshet-io/freshet/view/internal/managed"
	"github.com/freshet-io/freshet/view/internal/source"
)

// draft is a write that has been worked out, but not yet sent.
type draft struct {
	collector.Edit
	// result is what Next will be served as.
	result runtime.Object
}

// draft works out the source object for a served object. It fails if the user would not see the result.
func (t target) draft(ctx context.Context, served runtime.Object, current *existing) (*draft, error) {
	d := &draft{Edit: collector.Edit{Old: &metav1.ObjectMeta{}, Wanted: source.MetadataOf(served), Before: &unstructured.Unstructured{}}}
	var given, selected *unstructured.Unstructured
	if current != nil {
		d.Old, d.Before = source.MetadataOf(current.served), current.original.DeepCopy()
		d.Private = t.API.TakePrivate(d.Before)
		given, selected = d.Before.DeepCopy(), current.original
	}
	var err error
	if t.stubbed {
		d.Next = given
	} else if d.Next, err = t.back(served, given); err != nil {
		return nil, err
	}
	d.Rebuilt = d.Next.GetUID() != d.Before.GetUID()
	d.Next.SetUID(d.Before.GetUID())
	d.Next.SetResourceVersion(d.Before.GetResourceVersion())
	d.Next.SetManagedFields(d.Before.GetManagedFields())
	api.KeepOtherViews(d.Next, d.Before, d.Old)
	t.carryGenerateName(d)
	d.CarryFinalizers(ctx, t.Collectors)
	owners := d.CarryOwners(t.Served)

	whole := t.sourceOf(d)
	d.result, err = t.serve(ctx, whole)
	if d.result == nil && err == nil && whole.GetDeletionTimestamp() != nil && current != nil {
		// A deleted object may stay in the view only while it has the collector's finalizer. The write that removes that
		// finalizer must be allowed.
		whole.SetFinalizers(current.original.GetFinalizers())
		d.result, err = t.serve(ctx, whole)
	}
	if away := t.joins.failure(); away != nil && !d.changesOnlyLinks(current) {
		return nil, away
	}
	if err != nil {
		klog.V(2).InfoS("A write was refused, as its result cannot be converted", "resource", t.Served.Resource, "object", t.id, "err", err)
		refused := field.Invalid(field.NewPath("source"), field.OmitValueType{}, err.Error())
		return nil, apierrors.NewInvalid(t.kind(), t.id.Name, field.ErrorList{refused})
	}
	if d.result == nil || !t.API.Selects(d.Next, selected) {
		return nil, t.outside()
	}
	d.DropUnshownFinalizers(source.MetadataOf(d.result))
	d.RecordOwners(owners, source.MetadataOf(d.result))
	return d, nil
}

// changesOnlyLinks reports whether a write changes no more than finalizers and owners. Such a write needs no joined source.
func (d *draft) changesOnlyLinks(current *existing) bool {
	if current == nil {
		return false
	}
	next := d.Next.DeepCopy()
	next.SetFinalizers(d.Before.GetFinalizers())
	next.SetOwnerReferences(d.Before.GetOwnerReferences())
	return sameContent(next, d.Before)
}

// carryGenerateName copies generateName to the source object, unless Back has set one of its own.
func (t target) carryGenerateName(d *draft) {
	own, atSource, wanted := d.Next.GetGenerateName(), d.Before.GetGenerateName(), d.Wanted.GetGenerateName()
	switch {
	case own != "" && own != atSource && own != wanted:
	case wanted == d.Old.GetGenerateName():
		d.Next.SetGenerateName(atSource)
	default:
		d.Next.SetGenerateName(source.RenamePrefix(wanted, t.Served.Rename.Name.ToSource))
	}
}

func (t target) outside() error {
	return apierrors.NewForbidden(t.Served.Resource, t.id.Name, errors.New("the result would not be visible to you"))
}

// back calls the author's function, and gives its result the source's name.
func (t target) back(served runtime.Object, given *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	id, ok := t.Served.Rename.ToSource(t.id)
	if !ok || !t.API.Reaches(id.Namespace) {
		return nil, t.outside()
	}
	next, err := corrupt.Guard(t.id.String(), func() (*unstructured.Unstructured, error) {
		next, err := t.Back(served.DeepCopyObject(), given)
		return next.DeepCopy(), err // The copy panics on what is not JSON.
	})
	if err != nil || next == nil {
		return nil, cmp.Or(err, errors.New("the view's Back returned no object"))
	}
	t.API.TakePrivate(next) // A client may have forged it.
	next.SetNamespace(id.Namespace)
	next.SetName(id.Name)
	return next, nil
}

// sourceOf returns the whole object to write.
func (t target) sourceOf(d *draft) *unstructured.Unstructured {
	original := d.Next.DeepCopy()
	t.API.PutPrivate(original, d.Private)
	return original
}

// changesNothing reports whether a write would do no more than move the times of managed fields.
// An apply does so whenever it has a field that is normalised away, by Back or by the source.
func (t target) changesNothing(ctx context.Context, d *draft, current *existing) bool {
	sameManagers, reapplied := managed.Compare(d.Old.GetManagedFields(), d.Wanted.GetManagedFields())
	if !sameManagers {
		return false
	}
	// The private data must be in the same form on both sides, and the holds in the same place.
	next, before := t.sourceOf(d), current.original.DeepCopy()
	t.API.PutPrivate(before, t.API.TakePrivate(before))
	if sameContent(next, before) {
		return true
	}
	if !reapplied {
		return false
	}
	next, err := t.put(ctx, next, []string{metav1.DryRunAll})
	return err == nil && sameContent(next, before)
}

// sameContent compares two source objects, apart from their managed fields.
func sameContent(a, b *unstructured.Unstructured) bool {
	a, b = a.DeepCopy(), b.DeepCopy()
	for _, obj := range []*unstructured.Unstructured{a, b} {
		obj.SetManagedFields(nil)
		for _, name := range []string{"labels", "annotations"} {
			if values, _, _ := unstructured.NestedStringMap(obj.Object, "metadata", name); len(values) == 0 {
				unstructured.RemoveNestedField(obj.Object, "metadata", name)
			}
		}
	}
	return equality.Semantic.DeepEqual(a.Object, b.Object)
}

// recordManagedFields stores the served object's managed fields in the draft. If the annotations have no room, it
// drops them, as a store does for an object that is too large.
func (t target) recordManagedFields(ctx context.Context, d *draft) {
	d.Private.ManagedFields = ""
	entries := d.Wanted.GetManagedFields()
	if len(entries) == 0 {
		return
	}
	room := validation.TotalAnnotationSizeLimitB - len(t.API.ManagedFieldsKey())
	for key, value := range t.sourceOf(d).GetAnnotations() {
		room -= len(key) + len(value)
	}
	if text, fits := managed.Encode(entries, d.result, room); fits {
		d.Private.ManagedFields = text
	} else {
		warning.AddWarning(ctx, "", "the managed fields were dropped, as the annotations leave no room for them")
	}
}
