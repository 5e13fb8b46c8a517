package join

// A read at resourceVersion=0 may be stale, but clients expect it to be only a moment behind. For example, kubectl
// wait takes an object that such a list lacks for deleted. So a read of one name includes the changes of its origin
// that have arrived, even if they are past the frontier.

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/storage"
)

// arrivalWait bounds the wait for such a change. After that, the read is answered at the frontier.
const arrivalWait = 3 * time.Second

// lastArrival returns the revision of the last unapplied step that changes the origin of a single key, or zero.
func (e *Engine) lastArrival(r storage.Range) (revision int64) {
	id, inView := e.partOf(r)
	if !e.firstWaits.Load() || r.Recursive || !inView {
		return 0
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	part := e.first.scope(id)
	if e.isStopped() || part.exceeds(e.first.head, smallScope) {
		return 0
	}
	return part.lastWaiting()
}

// lastWaiting returns the revision of the scope's last step that has not been applied, or zero. The caller has the lock.
func (s scope) lastWaiting() (revision int64) {
	for waiting := s.in.applied.next; waiting != nil; waiting = waiting.next {
		if slices.ContainsFunc(waiting.keys, s.Contains) {
			revision = waiting.revision
		}
	}
	return revision
}

// HoldsEventsOf reports whether a served object's origin has a change that watches have not got yet.
func (e *Engine) HoldsEventsOf(id types.NamespacedName) bool {
	origin, inView := e.Served.Rename.ToSource(id)
	if e.first == nil || e.Many || !inView {
		return false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.hasGap || e.order != byArrival && e.first.scope(origin).lastWaiting() > 0
}

// AwaitArrivals waits until the changes of a single key's origin that have arrived are applied. It is for a view with
// its own revisions, which cannot answer past the frontier.
func (e *Engine) AwaitArrivals(ctx context.Context, r storage.Range) {
	if revision := e.lastArrival(r); revision > 0 {
		e.waitFor(ctx, arrivalWait, func() bool { return e.first.appliedThrough() >= revision })
		_, _ = e.pointAt(ctx, e.Store.Revision())
	}
}

// awaitAccess waits until the changes of access that have arrived are applied. Only the order byRevision delays them.
func (e *Engine) awaitAccess(ctx context.Context) {
	if now := e.published.Load(); now == nil || now.order != byRevision {
		return
	}
	e.mu.Lock()
	arrived := map[*input]int64{}
	for _, in := range e.inputs {
		if in.readByAccess.Load() || !in.readByConvert && in != e.first {
			arrived[in] = in.head.revision
		}
	}
	e.mu.Unlock()
	e.waitFor(ctx, readTimeout, func() bool {
		return !slices.ContainsFunc(e.inputs, func(in *input) bool { return in.appliedThrough() < arrived[in] })
	})
}
