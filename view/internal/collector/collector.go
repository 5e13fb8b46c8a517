// Package collector keeps Kubernetes' garbage collector from deleting the wrong objects because of a view. To the
// collector, a served object and its source object are two objects, each with its own dependents.
//
// Edit carries a write's finalizers and owners to the source object. Absences holds back a NotFound that may be wrong,
// and Orphanings a DELETED event that would come too early. Repairs queues the source objects whose holds or anchor
// are out of date. This package never calls the source: package write does.
//
// A hold is a finalizer of the view's on a source object, and an anchor is an object's owner reference to itself.
// Package api defines both, in holds.go and owners.go.
package collector

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/freshet-io/freshet/view/internal/api"
)

// Placement says where garbage collectors run. Its values are those of view.Collectors.
type Placement int

// The zero Placement says that the author has not declared one.
const (
	OnBothSides Placement = iota + 1
	NoneAtView
	OnlyAtView
)

// NeedsHold reports whether a deletion with this finalizer must wait for the view's collector. The finalizer may be
// empty.
func (p Placement) NeedsHold(finalizer string) bool {
	switch finalizer {
	case metav1.FinalizerOrphanDependents:
		return p != NoneAtView
	case metav1.FinalizerDeleteDependents:
		return p == OnBothSides || p == OnlyAtView
	}
	return false
}

// DropsAllFinalizers reports whether a deletion removes all of an object's finalizers: the object has only the
// collector's, and the deletion wants none of them.
func DropsAllFinalizers(original metav1.Object, wanted string) bool {
	other := func(name string) bool { return !api.IsCollectors(name) }
	return wanted == "" && len(original.GetFinalizers()) > 0 && !slices.ContainsFunc(original.GetFinalizers(), other)
}

// FinalizerFor returns the collector's finalizer that a deletion calls for, if any.
func FinalizerFor(asked metav1.DeleteOptions, finalizers []string) string {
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
