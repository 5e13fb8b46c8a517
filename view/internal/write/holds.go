package write

// This file keeps a source object's holds in step with a deletion's policy. api/holds.go explains holds.
//
// No finalizer can be added once a deletion has begun. So the holds of a live object are set before the DELETE, and
// undone if the DELETE fails. A hold that a second deletion overrides is removed only after that deletion.

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/freshet-io/freshet/view/internal/api"
	"github.com/freshet-io/freshet/view/internal/collector"
	"github.com/freshet-io/freshet/view/internal/source"
)

// preparation is what a deletion has changed in a live source object's finalizers.
type preparation struct {
	uid           types.UID
	before, after []string
}

// policyOf returns the collector's finalizer that a deletion calls for, if any.
func (t target) policyOf(asked metav1.DeleteOptions, current *existing) string {
	finalizers := source.MetadataOf(current.served).GetFinalizers()
	if current.original.GetDeletionTimestamp() != nil {
		// A stub may not show its hold.
		finalizers = slices.Concat(t.API.Holds(current.original), finalizers)
	}
	return collector.FinalizerFor(asked, finalizers)
}

// prepare gives a live source object the hold for a policy, and removes the holds and finalizers of any other policy.
// It fills in done before it writes, because a write that returns an error may still have been made.
func (t target) prepare(ctx context.Context, original *unstructured.Unstructured, policy string, done *preparation) (*unstructured.Unstructured, error) {
	if original.GetDeletionTimestamp() != nil {
		return original, nil
	}
	next := original.DeepCopy()
	private := t.API.TakePrivate(next)
	private.Holds = nil
	if t.Collectors.NeedsHold(policy) {
		private.Holds = []string{policy}
	}
	for _, name := range api.Without(api.CollectorFinalizers, policy) {
		next.SetFinalizers(api.Without(next.GetFinalizers(), name))
	}
	t.API.PutPrivate(next, private)
	if slices.Equal(next.GetFinalizers(), original.GetFinalizers()) {
		return original, nil
	}
	*done = preparation{original.GetUID(), original.GetFinalizers(), next.GetFinalizers()}
	return t.put(ctx, next, nil)
}

// undo reverts prepare after a failed deletion, even if the client has gone. Otherwise a later deletion could get the
// wrong policy.
func (t target) undo(ctx context.Context, done preparation) {
	ctx = context.WithoutCancel(ctx)
	_, err := t.editFinalizers(ctx, done.uid, func(original *unstructured.Unstructured) {
		if original.GetDeletionTimestamp() == nil {
			original.SetFinalizers(collector.CarryNames(original.GetFinalizers(), done.after, done.before))
		}
	})
	_ = t.Served.Report(ctx, err)
}

// dropOtherHolds removes the holds of other policies after a DELETE. It takes the DELETE's answer, and returns what is
// left of the object.
func (t target) dropOtherHolds(ctx context.Context, left *unstructured.Unstructured, policy string, dryRun []string) (*unstructured.Unstructured, error) {
	had := len(left.GetFinalizers())
	t.API.DropOtherHolds(left, policy)
	if len(left.GetFinalizers()) == had || len(dryRun) > 0 {
		return left, nil
	}
	return t.editFinalizers(ctx, left.GetUID(), func(original *unstructured.Unstructured) { t.API.DropOtherHolds(original, policy) })
}

// editFinalizers applies a change to the latest version of a source object. The result is empty if that has gone.
func (t target) editFinalizers(ctx context.Context, uid types.UID, change func(*unstructured.Unstructured)) (result *unstructured.Unstructured, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		result, err = t.API.Get(ctx, t.id)
		if result == nil || result.GetUID() != uid {
			result = &unstructured.Unstructured{}
			return err
		}
		before := result.GetFinalizers()
		change(result)
		if !slices.Equal(before, result.GetFinalizers()) {
			result, err = t.put(ctx, result, nil)
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return &unstructured.Unstructured{}, nil
	}
	return result, err
}

// Repair corrects the holds and the anchor of the source object that has a served name. See collector.Repairs.
func (w *Writer) Repair(ctx context.Context, id types.NamespacedName) error {
	t := target{Writer: w, id: id}
	var err error
	// A joined source that is behind could make a held object look absent.
	if t.joins, err = t.beginJoins(ctx, nil, true); err != nil {
		return err
	}
	original, err := t.get(ctx)
	if original == nil {
		return err
	}
	var repaired *unstructured.Unstructured
	t.look(ctx, func(m *api.Mapper) { repaired = t.API.Repaired(m, original) })
	if away := t.joins.failure(); away != nil && original.GetDeletionTimestamp() != nil {
		return away
	}
	if repaired == nil {
		return nil
	}
	_, err = t.put(ctx, repaired, nil)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return err
	}
	return t.Served.Report(ctx, err)
}
