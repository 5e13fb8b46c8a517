package view

// This file has the steps of a write that concern the source.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	selectionop "k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/storage"
)

const (
	// lastRetryPause bounds the random pause before a write starts again.
	lastRetryPause = 100 * time.Millisecond
	// maxRefusals bounds the tries on an object that has not changed. A conflict on a quota passes within a few.
	maxRefusals = 8
)

// movedError is a Conflict or NotFound of the source. It mostly means that the object has changed since it was read.
type movedError struct{ error }

// target is the object that one request writes. It never changes.
type target struct {
	*Writable
	id      types.NamespacedName
	visible Visible
}

// standing is an object as the source has it, and as the user sees it.
type standing struct {
	source *unstructured.Unstructured
	served runtime.Object
}

func (w *Writable) target(ctx context.Context, name string) (target, error) {
	t := target{Writable: w, id: types.NamespacedName{Name: name}}
	if w.namespaced {
		t.id.Namespace = apirequest.NamespaceValue(ctx)
	}
	if !isName(name) || w.namespaced && !isName(t.id.Namespace) {
		return t, apierrors.NewBadRequest("a valid name is required, and a namespace if the resource has those")
	}
	var err error
	t.visible, err = w.visibleTo(ctx)
	return t, err
}

func (t target) notFound() error { return apierrors.NewNotFound(t.resource, t.id.Name) }

func (t target) kind() schema.GroupKind {
	kinds, _, _ := t.writes.Strategy.ObjectKinds(t.blank())
	return append(kinds, schema.GroupVersionKind{Group: t.resource.Group, Kind: t.resource.Resource})[0].GroupKind()
}

// retry gives attempt the current object, or nil, until the source has held still for it.
func (t target) retry(ctx context.Context, attempt func(*standing) error) error {
	refusals := 0
	current, err := t.read(ctx)
	for pause := time.Millisecond; err == nil; pause = min(2*pause, lastRetryPause) {
		err = attempt(current)
		raced := current == nil && apierrors.IsAlreadyExists(err)
		_, moved := errors.AsType[movedError](err)
		if !raced && !moved {
			return err
		}
		refusal, tried := err, current
		group.Sleep(ctx, rand.N(pause))
		current, err = t.read(ctx)
		if raced && current == nil {
			return cmp.Or(err, refusal) // The name is that of a hidden object.
		}
		if moved && current != nil && current.source.GetResourceVersion() == tried.source.GetResourceVersion() {
			refusals++
		}
		if refusals == maxRefusals {
			return apierrors.NewForbidden(t.resource, t.id.Name, refusal)
		}
	}
	return err
}

// read returns nil if the user sees no such object.
func (t target) read(ctx context.Context) (*standing, error) {
	part, ok := t.api.selectRange(storage.Range{Key: objectKey(apiPrefix, t.id)})
	if !ok {
		return nil, nil
	}
	list, err := t.api.page(ctx, part)
	if err != nil || len(list.Items) == 0 {
		return nil, t.api.readError(ctx, err)
	}
	source := &list.Items[0]
	served, err := t.serve(ctx, source)
	if served == nil {
		return nil, err
	}
	return &standing{source, served}, nil
}

// serve returns nil if the user would not see a source object.
func (t target) serve(ctx context.Context, source *unstructured.Unstructured) (runtime.Object, error) {
	item, ok := t.api.item(source.DeepCopy())
	if !ok || !present(item) || item.Key != objectKey(apiPrefix, t.id) {
		return nil, nil
	}
	shown, err := false, item.Err
	if err == nil {
		shown, err = t.shows(t.visible, item.Object)
	}
	if err != nil {
		_ = t.report(ctx, err) // It may quote an object that is not the user's.
		return nil, apierrors.NewInternalError(errors.New("the object cannot be converted; the server's log has the cause"))
	}
	if !shown {
		return nil, nil
	}
	return item.Object, nil
}

// check applies a request's preconditions, which may be nil.
func (t target) check(wanted *metav1.Preconditions, served runtime.Object) error {
	if wanted == nil {
		return nil
	}
	preconditions := apistorage.Preconditions{UID: wanted.UID, ResourceVersion: wanted.ResourceVersion}
	if err := preconditions.Check(t.id.String(), served); err != nil {
		return apierrors.NewConflict(t.resource, t.id.Name, err)
	}
	return nil
}

// write creates the source object for a served one or, if current is not nil, replaces that.
func (t target) write(ctx context.Context, served runtime.Object, current *standing, dryRun []string) (runtime.Object, error) {
	next, err := t.back(ctx, served, current)
	if err != nil {
		return nil, err
	}
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	client := t.api.client.Namespace(next.GetNamespace())
	if current == nil {
		next, err = client.Create(call, next, metav1.CreateOptions{DryRun: dryRun, FieldManager: t.resource.String()})
	} else {
		next, err = client.Update(call, next, metav1.UpdateOptions{DryRun: dryRun, FieldManager: t.resource.String()})
	}
	if err != nil {
		return nil, t.writeError(ctx, err, current)
	}
	result, err := t.serve(ctx, next)
	if result == nil && err == nil {
		err = apierrors.NewInternalError(errors.New("the source took the write, but changed the object so that it is no longer in the view"))
	}
	return result, err
}

// back returns the source object to write, if the user will see that.
func (t target) back(ctx context.Context, served runtime.Object, current *standing) (*unstructured.Unstructured, error) {
	outside := apierrors.NewForbidden(t.resource, t.id.Name, errors.New("the result would not be visible to you"))
	id, ok := t.rename.toSource(t.id)
	if !ok || !t.api.reaches(id.Namespace) {
		return nil, outside
	}
	var given, selected *unstructured.Unstructured
	before := &unstructured.Unstructured{}
	if current != nil {
		before, selected = current.source, current.source
		given = before.DeepCopy()
		takeManagedFields(given, t.resource)
	}
	next, err := guarded(t.id.String(), func() (*unstructured.Unstructured, error) {
		next, err := t.writes.Back(served.DeepCopyObject(), given)
		return next.DeepCopy(), err // The copy panics on what is not JSON.
	})
	if err != nil || next == nil {
		return nil, cmp.Or(err, errors.New("the view's Back returned no object"))
	}
	next.SetNamespace(id.Namespace)
	next.SetName(id.Name)
	next.SetUID(before.GetUID())
	next.SetResourceVersion(before.GetResourceVersion())
	next.SetManagedFields(before.GetManagedFields())
	if err := putManagedFields(next, t.resource, metadataOf(served).GetManagedFields()); err != nil {
		return nil, err
	}

	result, err := t.serve(ctx, next)
	if err == nil && (result == nil || !t.api.selects(next, selected)) {
		err = outside
	}
	return next, err
}

// selects foresees whether the source's selectors will match next. They do match before, unless that is nil.
func (s *apiSource) selects(next, before *unstructured.Unstructured) bool {
	for _, wanted := range s.fields.Requirements() {
		value := fieldOf(next, wanted.Field)
		unchanged := before != nil && value == fieldOf(before, wanted.Field)
		met := (value == wanted.Value) != (wanted.Operator == selectionop.NotEquals)
		if !unchanged && !met {
			return false
		}
	}
	return s.labels.Matches(labels.Set(next.GetLabels()))
}

// fieldOf reads a field's name as its path.
func fieldOf(source *unstructured.Unstructured, name string) string {
	value, _, _ := unstructured.NestedFieldNoCopy(source.Object, strings.Split(name, ".")...)
	if value == nil {
		return ""
	}
	return fmt.Sprint(value)
}

// remove deletes exactly the version that was checked. It returns the object if that lingers, and else a status.
func (t target) remove(ctx context.Context, current *standing, asked metav1.DeleteOptions) (_ runtime.Object, gone bool, _ error) {
	source := current.source
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	asked.Preconditions = &metav1.Preconditions{UID: new(source.GetUID()), ResourceVersion: new(source.GetResourceVersion())}
	asked.IgnoreStoreReadErrorWithClusterBreakingPotential = nil // That would use the view's rights, not the user's.
	if err := t.api.client.Namespace(source.GetNamespace()).Delete(call, source.GetName(), asked); err != nil {
		return nil, false, t.writeError(ctx, err, current)
	}
	if lingering := t.lingering(ctx, current, asked); lingering != nil {
		return lingering, false, nil
	}
	details := &metav1.StatusDetails{Name: t.id.Name, Group: t.resource.Group, Kind: t.resource.Resource, UID: metadataOf(current.served).GetUID()}
	return &metav1.Status{Status: metav1.StatusSuccess, Details: details}, true, nil
}

// lingering returns what is left of a deleted object, or nil. After a dry run or a failed read, it can only foresee that.
func (t target) lingering(ctx context.Context, deleted *standing, asked metav1.DeleteOptions) runtime.Object {
	if len(asked.DryRun) == 0 {
		after, err := t.read(ctx)
		if after != nil && after.source.GetUID() == deleted.source.GetUID() {
			return after.served
		}
		if err == nil {
			return nil
		}
	}
	if mayLinger(deleted.source, asked) {
		return deleted.served
	}
	return nil
}

// mayLinger reports whether an object has a finalizer, or gets one by its deletion.
func mayLinger(source *unstructured.Unstructured, asked metav1.DeleteOptions) bool {
	policy := asked.PropagationPolicy
	return len(source.GetFinalizers()) > 0 || policy != nil && *policy != metav1.DeletePropagationBackground
}

// writeError puts an error of the source in the view's terms. current is nil for a create.
func (t target) writeError(ctx context.Context, err error, current *standing) error {
	status, _ := errors.AsType[*apierrors.StatusError](err)
	switch {
	case current != nil && (apierrors.IsConflict(err) || apierrors.IsNotFound(err)):
		return movedError{err}
	case apierrors.IsAlreadyExists(err):
		return apierrors.NewAlreadyExists(t.resource, t.id.Name)
	case apierrors.IsNotFound(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == "namespaces":
		return apierrors.NewNotFound(schema.GroupResource{Resource: "namespaces"}, t.id.Namespace)
	case apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		refused := &field.Error{Type: field.ErrorTypeInvalid, Field: "source", BadValue: field.OmitValueType{}, Detail: err.Error()}
		return apierrors.NewInvalid(t.kind(), t.id.Name, field.ErrorList{refused})
	case apierrors.IsForbidden(err):
		return apierrors.NewForbidden(t.resource, t.id.Name, err)
	case apierrors.IsRequestEntityTooLargeError(err) || apierrors.IsTooManyRequests(err):
		return err
	}
	_ = t.report(ctx, err)
	// The write may have been made, so this must not be an error that clients retry unasked.
	return apierrors.NewInternalError(fmt.Errorf("the source of %s has not confirmed the write; the server's log has the cause", t.resource))
}
