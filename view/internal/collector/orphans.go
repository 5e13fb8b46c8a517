package collector

// An orphan deletion that begins at the source has no hold. So the object can be gone before the collector has
// orphaned the served object's dependents, and at the DELETED event the collector would delete the rest of them. To
// prevent that, a watch that may be a collector's pauses before that event.

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/utils/lru"

	"github.com/freshet-io/freshet/view/internal/access"
	"github.com/freshet-io/freshet/view/internal/api"
	"github.com/freshet-io/freshet/view/internal/source"
)

const (
	// orphaningTime is how long a watch waits for a collector that gives no sign of being done.
	orphaningTime = 10 * time.Second
	// Each further wait in a row takes half as long, down to leastOrphaningTime. Otherwise a bulk deletion would put the watch out of the history.
	leastOrphaningTime = time.Second
	// maxOrphanings bounds how many orphan deletions are remembered.
	maxOrphanings = 10_000
)

// IsOrphaning reports whether an object is being deleted with the policy Orphan.
func IsOrphaning(obj metav1.Object) bool {
	return obj.GetDeletionTimestamp() != nil && slices.Contains(obj.GetFinalizers(), metav1.FinalizerOrphanDependents)
}

// Orphanings remembers the last orphan deletion of each name. It is safe for concurrent use.
type Orphanings struct {
	collectors   Placement
	controlPlane access.ControlPlane
	// namesCollector says that the author has set the control plane, so that no other user can be a collector.
	namesCollector bool

	mu     sync.Mutex
	byName *lru.Cache
	// changed is closed and replaced whenever an orphaning becomes safe.
	changed chan struct{}
}

type orphaning struct {
	uid types.UID
	// seen is when the object last showed the policy. Another finalizer can keep the object for longer.
	seen time.Time
	// safe says that the DELETED event need not wait: the collector is done, or a hold keeps the object until it is.
	safe bool
}

// NewOrphanings takes what tells a collector's watch from other watches.
func NewOrphanings(collectors Placement, controlPlane access.ControlPlane, namesCollector bool) *Orphanings {
	return &Orphanings{
		collectors: collectors, controlPlane: controlPlane, namesCollector: namesCollector,
		byName: lru.New(maxOrphanings), changed: make(chan struct{}),
	}
}

// find returns nil if none is known. The caller has the lock.
func (o *Orphanings) find(id types.NamespacedName) *orphaning {
	value, _ := o.byName.Get(id)
	known, _ := value.(*orphaning)
	return known
}

// Observe records what a conversion has found out about an object's deletion.
func (o *Orphanings) Observe(found api.Conversion) {
	if !found.Deleting {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	known := o.find(found.ID)
	switch {
	case found.Served != nil && IsOrphaning(found.Served):
		if known == nil || known.uid != found.Served.GetUID() {
			known = &orphaning{uid: found.Served.GetUID()}
			o.byName.Add(found.ID, known)
		}
		known.seen = time.Now()
		known.safe = known.safe || slices.Contains(found.Holds, metav1.FinalizerOrphanDependents)
	case found.NeedsRepair && known != nil:
		known.safe = false // It has left the view, and loses its hold early.
	}
}

// MarkSafe records that a collector has finished orphaning an object's dependents.
func (o *Orphanings) MarkSafe(id types.NamespacedName) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if known := o.find(id); known != nil && !known.safe {
		known.safe = true
		close(o.changed)
		o.changed = make(chan struct{})
	}
}

// isSafe reports whether an object's DELETED event may be sent. If not, the channel says when to ask again.
func (o *Orphanings) isSafe(obj metav1.Object) (bool, <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	known := o.find(source.IDOf(obj))
	if known == nil || known.uid != obj.GetUID() {
		return !IsOrphaning(obj), o.changed
	}
	return known.safe || !IsOrphaning(obj) && time.Since(known.seen) > orphaningTime, o.changed
}

// await reports whether an object's DELETED event became safe to send within patience.
func (o *Orphanings) await(ctx context.Context, obj metav1.Object, patience time.Duration) bool {
	deadline := time.Now().Add(patience)
	for {
		safe, changed := o.isSafe(obj)
		if safe {
			return true
		}
		select {
		case <-changed:
		case <-time.After(time.Until(deadline)):
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// Delay returns a watch whose DELETED events wait for orphan deletions, if the watch may be a collector's.
func (o *Orphanings) Delay(ctx context.Context, options *metainternal.ListOptions, events watch.Interface) watch.Interface {
	if !o.mayBeCollectors(ctx, options) {
		return events
	}
	return source.Relay(ctx, events, func(ctx context.Context, out chan<- watch.Event) {
		defer events.Stop()
		o.relay(ctx, events.ResultChan(), out)
	})
}

// mayBeCollectors is true for the control plane. Unless the author has named the control plane, it is also true for
// any watch of the whole view.
func (o *Orphanings) mayBeCollectors(ctx context.Context, options *metainternal.ListOptions) bool {
	narrowed := options != nil && (options.LabelSelector != nil && !options.LabelSelector.Empty() || options.FieldSelector != nil && !options.FieldSelector.Empty())
	whole := !narrowed && apirequest.NamespaceValue(ctx) == ""
	return o.collectors != NoneAtView && (o.controlPlane.Includes(ctx) || whole && !o.namesCollector)
}

// relay keeps the events in order. So if a watch ends during a pause, it has sent no later event, and gets the delayed
// event when it resumes.
func (o *Orphanings) relay(ctx context.Context, in <-chan watch.Event, out chan<- watch.Event) {
	patience, lastTimeout := orphaningTime, time.Time{}
	for {
		var event watch.Event
		var open bool
		select {
		case event, open = <-in:
		case <-ctx.Done():
		}
		if !open {
			return
		}
		if obj, err := meta.Accessor(event.Object); event.Type == watch.Deleted && err == nil {
			if time.Since(lastTimeout) > orphaningTime {
				patience = orphaningTime
			}
			if !o.await(ctx, obj, patience) {
				patience, lastTimeout = max(patience/2, leastOrphaningTime), time.Now()
			}
		}
		if ctx.Err() != nil {
			return
		}
		select {
		case out <- event:
		case <-ctx.Done():
			return
		}
	}
}
