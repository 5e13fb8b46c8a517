package join

// This file decides which steps are due, and applies them. Its functions are called under the engine's lock.

import (
	"maps"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/freshet-io/freshet/view/internal/memstore"
)

// order says in which order the steps of different sources are applied.
type order int

const (
	// undecided lasts until the sources' counters have been compared.
	undecided order = iota
	// byArrival is for sources without a common counter. The view has revisions of its own.
	byArrival
	// onHost applies steps in the order of the common counter, and serves that counter's revisions.
	onHost
	// byRevision has the order of onHost, but serves the view's own revisions. So it need not wait for a source that is
	// away.
	byRevision
)

func (e *Engine) advance() {
	if e.closed {
		return
	}
	for _, in := range e.inputs {
		e.pull(in)
	}
	switch {
	case e.order == undecided || e.hasGap:
	case e.order != onHost && e.published.Load() == nil:
		e.startOwn()
	case e.order == byArrival:
		e.applyByArrival()
	default:
		e.applyByRevision()
		e.firstWaits.Store(e.first.applied != e.first.head)
	}
}

// pull queues an input's new steps. If a step cannot wait for its turn, it is applied early or, on the host's
// revisions, makes a gap.
func (e *Engine) pull(in *input) {
	jumped := !in.pull()
	if e.order == byArrival {
		return
	}
	for jumped && in.applied != in.head || in.isOverdue() {
		if e.order == byRevision && e.published.Load() != nil {
			e.apply(in)
			continue
		}
		in.applied = in.applied.next
		e.gaps++
		e.hasGap = e.order == onHost
		if last := e.published.Load(); last != nil && !last.hasGap {
			stopped := *last
			stopped.hasGap = true
			e.published.Store(&stopped)
		}
	}
}

func (e *Engine) applyByArrival() {
	for _, in := range e.inputs {
		for last := in.head; in.applied != last; {
			// A change of access that has arrived goes before any other.
			for _, other := range e.inputs {
				if other != in && other.readByAccess.Load() {
					e.pull(other)
					for other.applied != other.head {
						e.apply(other)
					}
				}
			}
			e.apply(in)
		}
	}
}

// complete returns the revision up to which every input is complete. With its own revisions, a view ignores an input
// that is away.
func (e *Engine) complete() int64 {
	least := int64(math.MaxInt64)
	for _, in := range e.inputs {
		if e.order == onHost || in.isLive() {
			least = min(least, in.through())
		}
	}
	return least
}

// isStopped reports whether the frontier is unlikely to move soon.
func (e *Engine) isStopped() bool {
	isAway := func(in *input) bool { return !in.isLive() || in.cache().Lag() > stallTime }
	return e.hasGap || slices.ContainsFunc(e.inputs, isAway)
}

func (e *Engine) applyByRevision() {
	frontier := e.complete()
	for {
		// One write may concern several sources.
		var due []*input
		revision := frontier
		for _, in := range e.inputs {
			switch next := in.applied.next; {
			case next == nil || next.revision > revision:
			case next.revision == revision:
				due = append(due, in)
			default:
				due, revision = []*input{in}, next.revision
			}
		}
		if len(due) == 0 {
			break
		}
		e.revision = revision
		e.apply(due...)
	}
	if e.order == onHost && frontier > e.revision {
		e.revision = frontier
		e.Store.CommitAt(frontier)
		e.publish()
	}
}

// apply applies the next step of each given input, all as one change.
func (e *Engine) apply(inputs ...*input) {
	dirty := sets.New[string]()
	var forAccess []dependency
	for _, in := range inputs {
		in.applied = in.applied.next
		forAccess = append(forAccess, e.changesOfAccess(in)...)
		if in == e.first {
			dirty.Insert(in.applied.keys...)
		}
		for _, d := range in.applied.changed {
			dirty.Insert(e.readers[d].UnsortedList()...)
		}
		if in.readByConvert && slices.Contains(in.applied.changed, dependency{source: in.source}) {
			dirty.Insert(slices.Collect(maps.Keys(e.origins))...)
		}
	}
	// Watches end first, so that none sees a change that came after its user's access changed.
	switch {
	case e.order == onHost:
		e.Access.changedOnHost(forAccess, e.revision)
		e.convert(dirty)
		e.publish()
	case e.Writable && slices.Contains(inputs, e.first) && e.first.applied.wentBack:
		e.refill() // A version must not seem to have seen what comes after the restore.
		e.publish()
	default:
		e.publish()
		e.Access.changed(forAccess)
		e.convert(dirty)
	}
}

// changesOfAccess returns the dependencies of access that an input's last applied step has changed.
func (e *Engine) changesOfAccess(in *input) []dependency {
	switch {
	case in.readByAccess.Load():
		return in.applied.changed
	case e.order != onHost || !e.DecidesJoined:
		return nil
	// Access may have read this source on another replica. But sources that conversions read change often, so record only
	// that the source as a whole has changed.
	case in.readByConvert || in == e.first:
		return []dependency{{source: in.source}}
	}
	return in.applied.changed
}

// applied returns the last applied step of each input.
func (e *Engine) applied() sources {
	all := make(sources, len(e.inputs))
	for i, in := range e.inputs {
		all[i] = in.applied
	}
	return all
}

// position returns the source revision from which the store derives its revisions.
func (e *Engine) position() int64 {
	switch {
	case e.order == onHost:
		return e.revision
	case e.first != nil:
		return e.first.appliedThrough()
	}
	return 0
}

func (e *Engine) publish() {
	e.published.Store(&publication{sources: e.applied(), order: e.order, revision: e.revision, oldest: e.oldest})
}

// startOwn fills a view with its own revisions, once every source has been read.
func (e *Engine) startOwn() {
	if slices.ContainsFunc(e.inputs, func(in *input) bool { return in.subscription == nil }) {
		return
	}
	for _, in := range e.inputs {
		in.applied = in.head
	}
	if e.first != nil {
		e.refill()
	}
	e.publish()
}

// refill converts everything. All watches end.
func (e *Engine) refill() {
	e.published.Store(nil)
	numbering := memstore.ByClock
	switch {
	case e.order == onHost:
		numbering = memstore.ByHost
	case e.Writable:
		numbering = memstore.ByPosition
	}
	e.Store.Restart(numbering, e.position())
	e.Access.restart(e.Store.Revision())
	e.origins, e.readers, e.claims, e.failed = map[string]origin{}, map[dependency]sets.Set[string]{}, map[string][]string{}, map[string]failure{}
	all := sets.New[string]()
	for entry := range e.first.applied.state.All(e.first.root(), "") {
		all.Insert(entry.Key)
	}
	e.convert(all)
	e.Store.MarkSynced(time.Now())
	e.Store.LastSync.Watching() // Each source judges its own age.
}
