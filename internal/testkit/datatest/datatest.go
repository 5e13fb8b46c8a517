// Package datatest has the tests of how objects are held, so that each minor runs them with its own types.
package datatest

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// Minor is the entry point of one Kubernetes release.
type Minor struct {
	// Decorator has the defaults, Bounded has WithMemoryBytes, and Decoded has WithDecodedObjects.
	Decorator func() generic.StorageDecorator
	Bounded   func(bytes int64) generic.StorageDecorator
	Decoded   func(...schema.GroupResource) generic.StorageDecorator
}

// Run must be the only test of its package, because what another leaves behind would change the heap.
func (m Minor) Run(t *testing.T) {
	// The race detector changes the heap too.
	if !fixture.RaceDetector() {
		t.Run("AllFormsTogetherStayNearUpstreamsObject", m.allFormsTogetherStayNearUpstreamsObject)
		t.Run("AnInformerPacksPodsWithManagedFields", m.anInformerPacksPodsWithManagedFields)
	}
	t.Run("EachListedPodTakesALabelOfItsOwn", m.eachListedPodTakesALabelOfItsOwn)
	t.Run("EditsInPlaceReachWhatTheyReachUpstream", m.editsInPlaceReachWhatTheyReachUpstream)
}
