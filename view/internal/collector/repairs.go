package collector

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/freshet-io/freshet/view/internal/api"
)

const maxRepairPause = time.Minute

// Repairs queues the source objects that need a write which no client asks for. Such a write removes a hold that no
// collector will remove, or corrects the anchor and the early hold after the source's owners or finalizers have changed.
// It is safe for concurrent use.
type Repairs struct {
	// queue has served names. It backs off for each, so a repair that is refused or undone costs the source little.
	queue workqueue.TypedRateLimitingInterface[types.NamespacedName]
}

// NewRepairs returns an empty queue. The caller must call Run or Close.
func NewRepairs() *Repairs {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[types.NamespacedName](time.Millisecond, maxRepairPause)
	return &Repairs{workqueue.NewTypedRateLimitingQueue(backoff)}
}

// Close ends the queue's goroutine.
func (r *Repairs) Close() { r.queue.ShutDown() }

// Observe queues a converted object if it needs a repair.
func (r *Repairs) Observe(found api.Conversion) {
	if found.NeedsRepair {
		r.queue.AddRateLimited(found.ID)
	}
}

// Run calls repair for each queued name until ctx ends. Every replica runs it. If two replicas make the same repair,
// the later one gets a conflict, and then finds nothing to do.
func (r *Repairs) Run(ctx context.Context, repair func(context.Context, types.NamespacedName) error) {
	context.AfterFunc(ctx, r.Close)
	for {
		id, closed := r.queue.Get()
		if closed || ctx.Err() != nil {
			return
		}
		if err := repair(ctx, id); err != nil {
			r.queue.AddRateLimited(id)
		} else {
			// Not at once: a controller at the source may undo the repair each time.
			time.AfterFunc(maxRepairPause, func() { r.queue.Forget(id) })
		}
		r.queue.Done(id)
	}
}
