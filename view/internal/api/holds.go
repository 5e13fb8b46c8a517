package api

// A served object and its source are two objects to the garbage collector, each with
// dependents of its own. It works on both at once, and removes its finalizer from
// each when that is done. With one finalizer for both, the first to be done would
// end the other. So a deletion through the view adds a second one to the source, a
// hold, which the served object shows under the collector's name.

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/source"
)

// CollectorFinalizers are the finalizers that the garbage collector removes.
var CollectorFinalizers = []string{metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents}

// IsCollectors reports whether a finalizer is one of CollectorFinalizers.
func IsCollectors(finalizer string) bool { return slices.Contains(CollectorFinalizers, finalizer) }

// holdFor names the hold for one of the collector's finalizers.
func (s *Source) holdFor(finalizer string) string {
	return s.privateKey(strings.ToLower(finalizer))
}

// Holds returns the collector's finalizers for which a source object has a hold.
func (s *Source) Holds(original metav1.Object) (holds []string) {
	finalizers := original.GetFinalizers()
	for _, name := range CollectorFinalizers {
		if slices.Contains(finalizers, s.holdFor(name)) {
			holds = append(holds, name)
		}
	}
	return holds
}

// lacksEarlyHold reports whether a live object has the finalizer "orphan", but no hold for it. The source's collector
// follows that finalizer when the object's owners go, and by then it is too late to add a hold.
func (s *Source) lacksEarlyHold(original metav1.Object, holds []string) bool {
	asks := original.GetDeletionTimestamp() == nil && slices.Contains(original.GetFinalizers(), metav1.FinalizerOrphanDependents)
	return asks && s.Writer != nil && s.Writer.HoldsEarly && !slices.Contains(holds, metav1.FinalizerOrphanDependents)
}

// DropOtherHolds removes the holds of a source object, except the one for finalizer.
func (s *Source) DropOtherHolds(original metav1.Object, finalizer string) {
	for _, name := range Without(CollectorFinalizers, finalizer) {
		original.SetFinalizers(Without(original.GetFinalizers(), s.holdFor(name)))
	}
}

// showFinalizers adds the collector's finalizers to a served object, even if Convert has dropped them.
func (s *Source) showFinalizers(served, original metav1.Object, holds []string, isStub bool) {
	for _, name := range CollectorFinalizers {
		held := original.GetDeletionTimestamp() != nil && slices.Contains(holds, name)
		switch {
		case held && isStub && !s.mapper.KnowsUIDs:
			// A collector would find no dependents under a wrong UID, and take its work for done.
			served.SetFinalizers(Without(served.GetFinalizers(), name))
		case slices.Contains(served.GetFinalizers(), name):
		case held || slices.Contains(original.GetFinalizers(), name):
			served.SetFinalizers(append(served.GetFinalizers(), name))
		}
	}
	// Each side may have been given a policy of its own, and an object that shows both is invalid.
	if slices.Contains(served.GetFinalizers(), metav1.FinalizerOrphanDependents) {
		served.SetFinalizers(Without(served.GetFinalizers(), metav1.FinalizerDeleteDependents))
	}
}

// removableHolds returns the holds of a deleted object that a collector will see.
func (s *Source) removableHolds(item storage.Item, holds []string) []string {
	switch {
	case !source.Present(item):
		return nil
	case item.Err != nil && !s.mapper.KnowsUIDs:
		// The orphan hold stays until the object is mended, because removing it would have the dependents deleted.
		return Without(holds, metav1.FinalizerDeleteDependents)
	}
	return holds
}

// Without removes a finalizer. It returns nil if nothing is left.
func Without(list []string, unwanted string) (rest []string) {
	for _, item := range list {
		if item != unwanted {
			rest = append(rest, item)
		}
	}
	return rest
}
