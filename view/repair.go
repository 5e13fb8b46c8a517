package view

// This file makes the two writes that no client asks for. It removes a hold that no collector will,
// and keeps the anchor and the early hold right on a source whose own owners or finalizers have changed.

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/freshet-io/freshet/view/internal/api"
)

const maxRepairPause = time.Minute

// newRepairQueue backs off for each object, so that a repair which is refused or undone costs the source little.
func newRepairQueue() workqueue.TypedRateLimitingInterface[types.NamespacedName] {
	return workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[types.NamespacedName](time.Millisecond, maxRepairPause))
}

func (w *Writable) observe(found api.Conversion) {
	w.orphanings.observe(found)
	if found.NeedsRepair {
		w.repairs.AddRateLimited(found.ID)
	}
}

// repairAll runs on each replica. Of two that make one repair, the later gets a conflict, and then finds nothing to do.
func (w *Writable) repairAll(ctx context.Context) {
	context.AfterFunc(ctx, w.repairs.ShutDown)
	for {
		id, closed := w.repairs.Get()
		if closed || ctx.Err() != nil {
			return
		}
		if err := (target{Writable: w, id: id}).repair(ctx); err != nil {
			w.repairs.AddRateLimited(id)
		} else {
			// Not at once: a controller at the source may undo the repair each time.
			time.AfterFunc(maxRepairPause, func() { w.repairs.Forget(id) })
		}
		w.repairs.Done(id)
	}
}

func (t target) repair(ctx context.Context) error {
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
	t.look(ctx, func(m *apiMapper) { repaired = t.api.Repaired(m, original) })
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
	return t.served.Report(ctx, err)
}
