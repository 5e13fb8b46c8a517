//go:build race

package index

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
)

// guard notices that someone has changed a cached object.
type guard struct{ pristine runtime.Object }

func (g *guard) arm(obj runtime.Object) { g.pristine = obj.DeepCopyObject() }

// AssertUnchanged panics if e's object is not as it was cached.
func (e *Entry) AssertUnchanged() {
	if e != nil && e.Object != nil && !equality.Semantic.DeepEqual(e.guard.pristine, e.Object) {
		panic(fmt.Sprintf("freshet: the cached object at %s was changed in place; code that edits list items needs WithPrivateObjects", e.Key))
	}
}

// AssertUnchanged checks every entry.
func (s *State) AssertUnchanged() {
	s.entries.Ascend(func(e *Entry) bool {
		e.AssertUnchanged()
		return true
	})
}
