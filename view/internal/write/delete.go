package write

import (
	"cmp"
	"context"
	"net/http"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/view/internal/access"
	"github.com/freshet-io/freshet/view/internal/collector"
	"github.com/freshet-io/freshet/view/internal/join"
	"github.com/freshet-io/freshet/view/internal/read"
	"github.com/freshet-io/freshet/view/internal/source"
)

// collectionDeleters is how many objects of one collection are deleted at once.
const collectionDeleters = 4

// Delete implements rest.GracefulDeleter. The source decides whether the object lingers.
func (w *Writer) Delete(ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions) (result runtime.Object, gone bool, err error) {
	t, err := w.target(ctx, name, false)
	if err != nil {
		return nil, false, err
	}
	return t.delete(ctx, admit, *cmp.Or(options, &metav1.DeleteOptions{}))
}

// DeleteCollection implements rest.CollectionDeleter. It deletes what the same list shows to the user.
func (w *Writer) DeleteCollection(ctx context.Context, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions, selected *metainternal.ListOptions) (runtime.Object, error) {
	predicate, err := w.Reader.Predicate(ctx, selected)
	if err != nil {
		return nil, err
	}
	list, err := w.Reader.ListForDeletion(ctx, selected, false)
	var away error
	if join.IsJoinAway(err) {
		away = err
		read.WarnOfJoins(ctx)
		list, err = w.Reader.ListForDeletion(ctx, selected, true)
	}
	if err != nil {
		return nil, err
	}
	// An object may have changed since it was listed.
	admitMatches := func(ctx context.Context, obj runtime.Object) error {
		if matches, err := predicate.Matches(obj); !matches {
			return cmp.Or[error](err, apierrors.NewNotFound(w.Served.Resource, source.MetadataOf(obj).GetName()))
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
				t, err := w.target(apirequest.WithNamespace(ctx, id.Namespace), id.Name, false)
				if err != nil {
					return nil, err
				}
				if away != nil {
					t.joins.away, t.joins.Unsure = away, true // Otherwise each deletion would wait for it.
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
	if w.Access.ControlPlane.Includes(ctx) || access.DefaultControlPlane().Includes(ctx) {
		return &metav1.Status{Status: metav1.StatusSuccess}, nil
	}
	return list, nil
}

func (t target) delete(ctx context.Context, admit rest.ValidateObjectFunc, options metav1.DeleteOptions) (result runtime.Object, gone bool, err error) {
	t.takesStubs = true
	var prepared preparation
	err = t.retry(ctx, func(current *existing) (err error) {
		if current == nil {
			return t.notFound()
		}
		if err := t.adoptFrom(ctx, options.Preconditions, current); err != nil {
			return err
		}
		// Only its check of the preconditions counts: the grace period is the source's to decide.
		if _, _, err := rest.BeforeDelete(t.Strategy, ctx, current.served.DeepCopyObject(), options.DeepCopy()); err != nil {
			return err
		}
		if admit != nil {
			if err := admit(ctx, current.served.DeepCopyObject()); err != nil {
				return err
			}
		}
		result, gone, err = t.remove(ctx, current, options, &prepared)
		return err
	})
	if err != nil && prepared.uid != "" {
		t.undo(ctx, prepared)
	}
	return result, gone, err
}

// remove deletes exactly the version that was checked. It returns the object if that lingers, and else a status.
func (t target) remove(ctx context.Context, current *existing, asked metav1.DeleteOptions, prepared *preparation) (_ runtime.Object, gone bool, err error) {
	original, policy := current.original, t.policyOf(asked, current)
	if len(asked.DryRun) == 0 {
		original, err = t.prepare(ctx, original, policy, prepared)
	}
	if err != nil {
		return nil, false, t.writeError(ctx, err, current)
	}
	asked.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"}
	asked.Preconditions = &metav1.Preconditions{UID: new(original.GetUID()), ResourceVersion: new(original.GetResourceVersion())}
	// A registry refuses every version if the deletion takes the last finalizer away. After prepare, that is a dry run or a second deletion.
	if collector.DropsAllFinalizers(original, collector.FinalizerFor(asked, original.GetFinalizers())) {
		asked.Preconditions.ResourceVersion = nil
	}
	asked.IgnoreStoreReadErrorWithClusterBreakingPotential = nil // That would use the view's rights, not the user's.
	left, err := t.API.Write(ctx, http.MethodDelete, source.IDOf(original), &metav1.DeleteOptions{}, &asked)
	if err == nil {
		left, err = t.dropOtherHolds(ctx, left, policy, asked.DryRun)
	}
	if err != nil {
		return nil, false, t.writeError(ctx, err, current)
	}
	if grace := left.GetDeletionGracePeriodSeconds(); len(left.GetFinalizers()) > 0 || grace != nil && *grace > 0 {
		lingering, _ := t.result(ctx, left, current, asked.DryRun) // It may have left the view, or be bad.
		return cmp.Or(lingering, current.served), false, nil
	}
	details := &metav1.StatusDetails{Name: t.id.Name, Group: t.Served.Resource.Group, Kind: t.Served.Resource.Resource, UID: source.MetadataOf(current.served).GetUID()}
	return &metav1.Status{Status: metav1.StatusSuccess, Details: details}, true, nil
}
