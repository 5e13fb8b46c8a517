//go:build race

package shared

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
)

// guard notices that someone has changed a shared object.
type guard struct{ pristine runtime.Object }

func (g *guard) arm(obj runtime.Object) { g.pristine = obj.DeepCopyObject() }

func (g *guard) assertUnchanged(key string, obj runtime.Object) {
	if !equality.Semantic.DeepEqual(g.pristine, obj) {
		panic(fmt.Sprintf("freshet: the cached object at %s was changed in place; code that edits list items needs WithPrivateObjects", key))
	}
}
