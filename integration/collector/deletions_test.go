package collector

// This file has the deletions of a seeded history, and all that goes wrong around them.

import (
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

const (
	background = metav1.DeletePropagationBackground
	foreground = metav1.DeletePropagationForeground
	orphan     = metav1.DeletePropagationOrphan
)

// deletion is one round's.
type deletion struct {
	name   string
	side   side
	policy metav1.DeletionPropagation
	// spoiled is empty, or a gadget that cannot be converted meanwhile.
	spoiled string
	// byFinalizer has the object ask for the policy, and the request for none.
	byFinalizer bool
}

// unheld reports whether the deletion's policy is known only for as long as the source's collector needs it.
func (d deletion) unheld() bool {
	return isGadget(d.name) && d.side == source && d.policy == orphan && !d.byFinalizer
}

// plan is a kind of deletion.
type plan struct {
	policy metav1.DeletionPropagation
	// ofGadget asks for a gadget, from that side. spoiled adds that it cannot be converted.
	ofGadget, spoiled bool
	side              side
}

// plans has one for each round, in some order.
var plans = []plan{
	{policy: background}, {policy: foreground}, {policy: orphan},
	{policy: background, ofGadget: true, side: source},
	{policy: foreground, ofGadget: true, side: source},
	{policy: foreground, ofGadget: true, side: served},
	{policy: foreground, ofGadget: true, side: served, spoiled: true},
	{policy: orphan, ofGadget: true, side: source},
	{policy: orphan, ofGadget: true, side: served},
	{policy: orphan, ofGadget: true, side: served, spoiled: true},
}

func (h *history) chooseDeletion(p plan) deletion {
	candidates := h.names(func(name string) bool {
		return p.ofGadget && isGadget(name) || !p.ofGadget && len(h.dependents(name)) > 0
	})
	if len(candidates) == 0 {
		candidates = []string{h.newName(gadgetPrefix)}
		h.create(candidates[0], served)
	}
	d := deletion{name: pick(h, candidates...), side: p.side, policy: p.policy}
	if !p.ofGadget {
		d.side = h.sideOf(d.name)
	}
	d.byFinalizer = d.unheld() && h.knowsCollectors() && h.oneIn(2)
	near := slices.DeleteFunc(append(h.dependents(d.name), d.name, pick(h, candidates...)), func(name string) bool { return !isGadget(name) })
	switch {
	case len(near) == 0 || h.setup.Collector == stranger:
	case p.spoiled:
		d.spoiled = d.name
	case h.oneIn(3) && (!d.unheld() || !h.uidIsUnknown()):
		d.spoiled = pick(h, near...)
	}
	return d
}

func (h *history) knowsCollectors() bool {
	return h.setup.DeclaresCollectors || h.setup.Source == sameCluster || h.setup.Source == otherNamespace
}

// uidIsUnknown reports whether a bad object's stand-in has another UID than the object.
func (h *history) uidIsUnknown() bool { return h.setup.MakesUIDs && !h.setup.DeclaresUIDs }

func (h *history) deleteOne(p plan) {
	d := h.chooseDeletion(p)
	for _, at := range []side{served, source} {
		if isGadget(d.name) && !h.oneIn(3) {
			name := h.newName(thingPrefix)
			h.create(name, at, h.recordLink(name, at, link{Owner: d.name, Blocks: true}))
		}
	}
	if d.byFinalizer {
		h.step("give the served "+d.name+" the orphan finalizer", func(w *world) {
			w.edit(d.name, served, func(g *object) { g.SetFinalizers(append(g.GetFinalizers(), metav1.FinalizerOrphanDependents)) })
		})
	}
	h.view.awaitAnchors()
	if d.spoiled != "" {
		h.step("spoil "+d.spoiled, func(w *world) { w.spoil(d.spoiled) })
		if h.oneIn(2) {
			h.step("restart the collectors", (*world).stopCollectors, (*world).startCollectors)
		}
	}
	h.step("wait for the collectors", (*world).awaitCollectors)
	h.deleteAmidFaults(d)

	// Without a declared UID, what depends on a bad object may wait until that is mended.
	mend := func(w *world) { w.mend(d.spoiled) }
	if d.spoiled != "" && !h.setup.DeclaresUIDs {
		h.step("wait for the collectors", (*world).awaitCollectors, (*world).awaitSourcesCollector)
		if d.name == d.spoiled && d.policy == foreground {
			h.step("see that its deletion does not wait for that", func(w *world) { w.awaitNoHold(d.name) })
		}
		h.step("mend "+d.spoiled, mend, (*world).awaitCollectors)
	}
	if d.spoiled != "" && h.uidIsUnknown() {
		h.step("restart the collectors, which still know the stand-in", (*world).stopCollectors, (*world).startCollectors)
	}
	h.finalizeBelow(d)
	h.compare()
	if d.spoiled != "" && h.setup.DeclaresUIDs {
		h.step("mend "+d.spoiled, mend)
	}
}

func (h *history) deleteAmidFaults(d deletion) {
	remove := func(w *world) { w.delete(d.name, d.side, d.policy) }
	what := fmt.Sprint("delete the ", d.side, " ", d.name, ": ", d.policy)
	if d.byFinalizer {
		what += ", by its finalizer"
		remove = func(w *world) { w.deleteWithoutPolicy(d.name, d.side) }
	}
	if d.unheld() && h.waiting.Has(d.name) {
		what += ", and finalize it as soon as it shows no policy"
		remove = func(w *world) {
			w.delete(d.name, d.side, d.policy)
			fixture.Eventually(h.t, "the source's collector is done", func() bool { return len(w.get(d.name, source).GetFinalizers()) == 1 })
			w.finalize(d.name, source)
		}
	}
	stopHome := func(w *world) { w.collectors[served].stop() }
	fault := h.random.IntN(7)
	// A collector that lists again cannot learn of an unheld deletion's policy.
	if d.unheld() {
		fault = pick(h, 0, 1)
		h.step("give the collector's watch an event, as client-go resumes no new one that has had none", (*world).awaitCollectors)
	}
	switch {
	case fault == 1:
		h.step(what+", and break the watches", remove, (*world).breakWatches)
	case fault == 2:
		h.step(what+", and restart the server", func(w *world) { remove(w); w.restartServer() })
	case fault == 3:
		h.step(what+", and restart the collectors", func(w *world) { remove(w); w.stopCollectors(); w.startCollectors() })
	case fault == 4 && d.policy == foreground && isGadget(d.name):
		hide := func(w *world) { w.hide(d.name) }
		h.step(what+", and take it out of the view before the collector sees that", stopHome, remove, hide, (*world).startCollectors)
		return
	case fault == 4 && d.policy == orphan && isGadget(d.name):
		again := func(w *world) { w.deleteWithoutPolicy(d.name, served) }
		h.step(what+", and again with no policy, while the view's collector is down", stopHome, remove, (*world).awaitSourcesCollector, again, (*world).startCollectors)
	case fault == 4, fault == 5:
		h.step(what+", while the view's collector is down", stopHome, remove, (*world).awaitSourcesCollector, (*world).startCollectors)
	default:
		h.step(what, remove)
	}
	h.checkThatItWaits(d)
}

// checkThatItWaits is for a foreground deletion through a view that knows of its collector.
func (h *history) checkThatItWaits(d deletion) {
	if !h.knowsCollectors() || d.policy != foreground || d.side != served || d.spoiled != "" {
		return
	}
	for _, name := range h.dependents(d.name) {
		if !isGadget(name) && h.waiting.Has(name) && len(h.state[name].Owners) == 1 && h.links[[2]string{name, d.name}].Blocks {
			h.step("see that it waits for "+name, func(w *world) {
				fixture.Eventually(h.t, name+" is being deleted", func() bool { return w.read()[name].Deleting })
				w.awaitSourcesCollector()
				w.awaitCollectors()
				require.True(h.t, w.read().has(d.name), "%s has not waited for %s", d.name, name)
			})
		}
	}
}

// finalizeBelow removes the finalizers that could hold a deletion up.
func (h *history) finalizeBelow(d deletion) {
	below := h.names(func(name string) bool { return h.waiting.Has(name) && h.lineage(name).Has(d.name) })
	for _, name := range below {
		at := h.sideOf(name)
		// The view may not show a gadget.
		if isGadget(name) && (name == d.spoiled || name == d.name && d.policy == foreground || h.setup.HidesDeleting) {
			at = source
		}
		h.step(fmt.Sprint("finalize the ", at, " ", name), func(w *world) { w.finalize(name, at) })
		h.waiting.Delete(name)
	}
}
