package collector

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/warning"

	"github.com/freshet-io/freshet/view/internal/api"
)

// Edit is one write, as far as its finalizers and owners are concerned. Its methods change Next and Private.
type Edit struct {
	// Old and Wanted are the served object before and after the write. For a create, Old is empty.
	Old, Wanted metav1.Object
	// Before and Next are the source object before and after the write, without Private. For a create, Before is empty.
	Before, Next *unstructured.Unstructured
	Private      api.Private
	// Rebuilt says that Back has built new metadata. What it has left out was then not removed on purpose.
	Rebuilt bool
}

// CarryFinalizers applies the served object's change of finalizers to the source object. If Back has changed the
// finalizers in its own way, Back's change wins, except for the collector's finalizers.
func (e *Edit) CarryFinalizers(ctx context.Context, collectors Placement) {
	atSource, had, wanted := e.Before.GetFinalizers(), e.Old.GetFinalizers(), e.Wanted.GetFinalizers()
	carried := CarryNames(atSource, had, wanted)
	own := e.Next.GetFinalizers()
	if own == nil && e.Rebuilt || slices.Equal(own, atSource) || slices.Equal(own, wanted) {
		own = carried
	}
	// The source's collector may not be done yet, and removes its finalizers itself.
	leftToSource := e.Before.GetDeletionTimestamp() != nil && collectors != OnlyAtView
	for _, name := range api.CollectorFinalizers {
		stays := slices.Contains(carried, name) || leftToSource && slices.Contains(atSource, name)
		if stays != slices.Contains(own, name) {
			own = api.Without(own, name)
			if stays {
				own = append(own, name)
			}
		}
		if !slices.Contains(had, name) || slices.Contains(wanted, name) {
			continue
		}
		e.Private.Holds = api.Without(e.Private.Holds, name)
		if stays {
			warning.AddWarning(ctx, "", fmt.Sprintf("the finalizer %s stays until the source's garbage collector is done", name))
		}
	}
	if !slices.Equal(own, e.Next.GetFinalizers()) {
		e.Next.SetFinalizers(own)
	}
}

// DropUnshownFinalizers removes a finalizer that this write adds, if Convert hides it. No client could ever remove it.
func (e *Edit) DropUnshownFinalizers(result metav1.Object) {
	for _, name := range e.Wanted.GetFinalizers() {
		if !slices.Contains(result.GetFinalizers(), name) && !slices.Contains(e.Before.GetFinalizers(), name) {
			e.Next.SetFinalizers(api.Without(e.Next.GetFinalizers(), name))
		}
	}
}

// carry applies a change of a served list, from had to wanted, to the source's list. An item that Convert made up is
// not added to the source, and an item that Convert hides is not removed.
func carry[T any, K comparable](atSource, had, wanted []T, key func(T) K) (carried []T) {
	has := func(list []T, item T) bool {
		return slices.ContainsFunc(list, func(other T) bool { return key(other) == key(item) })
	}
	for _, item := range wanted {
		if has(atSource, item) || !has(had, item) {
			carried = append(carried, item)
		}
	}
	for _, item := range atSource {
		if !has(had, item) && !has(wanted, item) {
			carried = append(carried, item)
		}
	}
	return carried
}

// CarryNames applies a change of finalizers, from had to wanted, to those that the source object has.
func CarryNames(atSource, had, wanted []string) []string {
	return carry(atSource, had, wanted, func(name string) string { return name })
}
