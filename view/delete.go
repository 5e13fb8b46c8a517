package view

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/view/internal/api"
	"github.com/freshet-io/freshet/view/internal/source"
)

// collectionDeleters is how many objects of one collection are deleted at once.
const collectionDeleters = 4

// Delete implements rest.GracefulDeleter. The source decides whether the object lingers.
func (w *Writable) Delete(ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions) (result runtime.Object, gone bool, err error) {
	t, err := w.target(ctx, name)
	if err != nil {
		return nil, false, err
	}
	return t.delete(ctx, admit, *cmp.Or(options, &metav1.DeleteOptions{}))
}

// DeleteCollection implements rest.CollectionDeleter. It deletes what the same list shows to the user.
func (w *Writable) DeleteCollection(ctx context.Context, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions, selected *metainternal.ListOptions) (runtime.Object, error) {
	r, err := w.query(ctx, selected, verbList)
	if err != nil {
		return nil, err
	}
	list, err := w.List(ctx, selected)
	if err != nil {
		return nil, err
	}
	// An object may have changed since it was listed.
	admitMatches := func(ctx context.Context, obj runtime.Object) error {
		if matches, err := r.Predicate.Matches(obj); !matches {
			return cmp.Or[error](err, apierrors.NewNotFound(w.served.Resource, source.MetadataOf(obj).GetName()))
		}
		if admit == nil {
			return nil
		}
		return admit(ctx, obj)
	}
	running, ctx := errgroup.WithContext(ctx)
	running.SetLimit(collectionDeleters)
	err = meta.EachListItem(list, func(obj runtime.Object) error {
		id := source.IDOf(source.MetadataOf(obj))
		running.Go(func() error {
			_, err := corrupt.Guard(id.String(), func() (runtime.Object, error) {
				t, err := w.target(apirequest.WithNamespace(ctx, id.Namespace), id.Name)
				if err != nil {
					return nil, err
				}
				result, _, err := t.delete(ctx, admitMatches, *cmp.Or(options, &metav1.DeleteOptions{}))
				return result, err
			})
			if apierrors.IsNotFound(err) {
				return nil
			}
			return err
		})
		return ctx.Err()
	})
	if err := cmp.Or(running.Wait(), err); err != nil {
		return nil, err
	}
	// The namespace controller asks for protobuf, which many served types lack, and reads nothing.
	if w.isControlPlane(ctx) || slices.Contains(DefaultControlPlane(), userOf(ctx)) {
		return &metav1.Status{Status: metav1.StatusSuccess}, nil
	}
	return list, nil
}

func (t target) delete(ctx context.Context, admit rest.ValidateObjectFunc, options metav1.DeleteOptions) (result runtime.Object, gone bool, err error) {
	t.takesStubs = true
	var wanted string
	if options.Preconditions != nil && options.Preconditions.ResourceVersion != nil {
		wanted = *options.Preconditions.ResourceVersion
	} else {
		t.joins = nil // So an object can be deleted while a joined source is away.
	}
	err = t.retry(ctx, func(current *existing) (err error) {
		if current == nil {
			return t.notFound()
		}
		t.adopt(wanted, current.served)
		// Only its check of the preconditions counts: the grace period is the source's to decide.
		if _, _, err := rest.BeforeDelete(t.writes.Strategy, ctx, current.served.DeepCopyObject(), options.DeepCopy()); err != nil {
			return err
		}
		if admit != nil {
			if err := admit(ctx, current.served.DeepCopyObject()); err != nil {
				return err
			}
		}
		result, gone, err = t.remove(ctx, current, options)
		return err
	})
	return result, gone, err
}

// remove deletes exactly the version that was checked. It returns the object if that lingers, and else a status.
func (t target) remove(ctx context.Context, current *existing, asked metav1.DeleteOptions) (_ runtime.Object, gone bool, _ error) {
	original, err := t.hold(ctx, current, asked)
	if err != nil {
		return nil, false, err
	}
	asked.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"}
	asked.Preconditions = &metav1.Preconditions{UID: new(original.GetUID()), ResourceVersion: new(original.GetResourceVersion())}
	// A registry refuses every version if the deletion takes the last finalizer away. After hold, that is a dry run or a second deletion.
	if dropsAllFinalizers(original, finalizerFor(asked, original.GetFinalizers())) {
		asked.Preconditions.ResourceVersion = nil
	}
	asked.IgnoreStoreReadErrorWithClusterBreakingPotential = nil // That would use the view's rights, not the user's.
	left, err := t.api.Write(ctx, http.MethodDelete, source.IDOf(original), &metav1.DeleteOptions{}, &asked)
	if original != current.original && apierrors.IsNotFound(err) {
		left, err = &unstructured.Unstructured{}, nil // It has gone with its last hold.
	}
	if err != nil && original != current.original && !apierrors.IsConflict(err) {
		t.release(ctx, original, current.original)
	}
	if err != nil {
		return nil, false, t.writeError(ctx, err, current)
	}
	if len(asked.DryRun) > 0 {
		// A dry run has not written its holds, so the answer still has those of an earlier policy.
		t.api.DropOtherHolds(left, finalizerFor(asked, source.MetadataOf(current.served).GetFinalizers()))
	}
	if grace := left.GetDeletionGracePeriodSeconds(); len(left.GetFinalizers()) > 0 || grace != nil && *grace > 0 {
		lingering, _ := t.result(ctx, left, current, asked.DryRun) // It may have left the view, or be bad.
		return cmp.Or(lingering, current.served), false, nil
	}
	details := &metav1.StatusDetails{Name: t.id.Name, Group: t.served.Resource.Group, Kind: t.served.Resource.Resource, UID: source.MetadataOf(current.served).GetUID()}
	return &metav1.Status{Status: metav1.StatusSuccess, Details: details}, true, nil
}

// hold gives the source the view's finalizer for a deletion's policy, and takes any other away.
func (t target) hold(ctx context.Context, current *existing, asked metav1.DeleteOptions) (*unstructured.Unstructured, error) {
	next := current.original.DeepCopy()
	p := t.api.TakePrivate(next)
	finalizer := finalizerFor(asked, source.MetadataOf(current.served).GetFinalizers())
	var holds []string
	// No finalizer can be added once a deletion has begun.
	if slices.Contains(p.Holds, finalizer) || next.GetDeletionTimestamp() == nil && t.writes.Collectors.needHold(finalizer) {
		holds = []string{finalizer}
	}
	drops := next.GetDeletionTimestamp() == nil && dropsAllFinalizers(next, finalizer)
	if slices.Equal(holds, p.Holds) && !drops || len(asked.DryRun) > 0 {
		return current.original, nil
	}
	if drops {
		next.SetFinalizers(nil)
	}
	p.Holds = holds
	t.api.PutPrivate(next, p)
	next, err := t.put(ctx, next, nil)
	if err != nil {
		return nil, t.writeError(ctx, err, current)
	}
	return next, nil
}

// release undoes hold after a failed deletion, also if its client has gone. A hold that stays would show
// in a later deletion at the source. The next one through the view replaces it.
func (t target) release(ctx context.Context, held, before *unstructured.Unstructured) {
	held.SetFinalizers(before.GetFinalizers())
	_, _ = t.put(context.WithoutCancel(ctx), held, nil)
}

// dropsAllFinalizers reports whether an object has only the collector's finalizers, and a deletion wants none.
func dropsAllFinalizers(original metav1.Object, wanted string) bool {
	other := func(name string) bool { return !slices.Contains(api.CollectorFinalizers, name) }
	return wanted == "" && len(original.GetFinalizers()) > 0 && !slices.ContainsFunc(original.GetFinalizers(), other)
}

// finalizerFor returns the collector's finalizer that a deletion calls for, if any.
func finalizerFor(asked metav1.DeleteOptions, finalizers []string) string {
	orphan := asked.OrphanDependents //nolint:staticcheck // Clients still send it.
	switch {
	case orphan != nil && *orphan:
		return metav1.FinalizerOrphanDependents
	case orphan != nil:
		return ""
	case asked.PropagationPolicy != nil:
		return map[metav1.DeletionPropagation]string{
			metav1.DeletePropagationOrphan:     metav1.FinalizerOrphanDependents,
			metav1.DeletePropagationForeground: metav1.FinalizerDeleteDependents,
		}[*asked.PropagationPolicy]
	}
	for _, name := range finalizers {
		if slices.Contains(api.CollectorFinalizers, name) {
			return name
		}
	}
	return ""
}
