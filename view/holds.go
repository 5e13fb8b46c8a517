package view

// This file keeps a source's holds in step with a deletion's policy. internal/api/holds.go has the reasons.
//
// No finalizer can be added once a deletion has begun. So a live object's are set before the DELETE,
// where a failure can be undone. A hold that a second deletion overrides goes only after its DELETE.

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/freshet-io/freshet/view/internal/api"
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
		finalizers = slices.Concat(t.api.Holds(current.original), finalizers)
	}
	return finalizerFor(asked, finalizers)
}

// prepare gives a live source object the hold for a policy, and takes all that stands for another away.
// It fills in done before it writes, as a write that fails may have been made.
func (t target) prepare(ctx context.Context, original *unstructured.Unstructured, policy string, done *preparation) (*unstructured.Unstructured, error) {
	if original.GetDeletionTimestamp() != nil {
		return original, nil
	}
	next := original.DeepCopy()
	private := t.api.TakePrivate(next)
	private.Holds = nil
	if t.writes.Collectors.needHold(policy) {
		private.Holds = []string{policy}
	}
	for _, name := range api.Without(api.CollectorFinalizers, policy) {
		next.SetFinalizers(api.Without(next.GetFinalizers(), name))
	}
	t.api.PutPrivate(next, private)
	if slices.Equal(next.GetFinalizers(), original.GetFinalizers()) {
		return original, nil
	}
	*done = preparation{original.GetUID(), original.GetFinalizers(), next.GetFinalizers()}
	return t.put(ctx, next, nil)
}

// undo follows a failed deletion, also if its client has gone. Otherwise a later one could get the wrong policy.
func (t target) undo(ctx context.Context, done preparation) {
	ctx = context.WithoutCancel(ctx)
	_, err := t.editFinalizers(ctx, done.uid, func(original *unstructured.Unstructured) {
		if original.GetDeletionTimestamp() == nil {
			original.SetFinalizers(carry(original.GetFinalizers(), done.after, done.before, func(name string) string { return name }))
		}
	})
	_ = t.served.Report(ctx, err)
}

// dropOtherHolds takes a DELETE's answer, and returns what is then left of the object.
func (t target) dropOtherHolds(ctx context.Context, left *unstructured.Unstructured, policy string, dryRun []string) (*unstructured.Unstructured, error) {
	had := len(left.GetFinalizers())
	t.api.DropOtherHolds(left, policy)
	if len(left.GetFinalizers()) == had || len(dryRun) > 0 {
		return left, nil
	}
	return t.editFinalizers(ctx, left.GetUID(), func(original *unstructured.Unstructured) { t.api.DropOtherHolds(original, policy) })
}

// editFinalizers applies a change to the latest version of a source object. The result is empty if that has gone.
func (t target) editFinalizers(ctx context.Context, uid types.UID, change func(*unstructured.Unstructured)) (result *unstructured.Unstructured, err error) {
	err = retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
		result, err = t.api.Get(ctx, t.id)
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

// dropsAllFinalizers reports whether an object has only the collector's finalizers, and a deletion wants none.
func dropsAllFinalizers(original metav1.Object, wanted string) bool {
	other := func(name string) bool { return !api.IsCollectors(name) }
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
		if api.IsCollectors(name) {
			return name
		}
	}
	return ""
}
