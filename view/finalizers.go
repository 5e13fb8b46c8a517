package view

// A served object and its source are two objects to the garbage collector, each with
// dependents of its own. It works on both at once, and removes its finalizer from
// each when that is done. With one finalizer for both, the first to be done would
// end the other. So a deletion through the view adds a second one to the source, a
// hold, which the served object shows under the collector's name.

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/freshet-io/freshet/view/internal/api"
)

// carryFinalizers makes the served object's change of finalizers in the source too.
// If Back has made a change of its own, that counts, but for the collector's finalizers.
func (d *draft) carryFinalizers() {
	atSource, had, wanted := d.before.GetFinalizers(), d.old.GetFinalizers(), d.wanted.GetFinalizers()
	carried := carry(atSource, had, wanted, func(name string) string { return name })
	own := d.next.GetFinalizers()
	if own == nil && d.rebuilt || slices.Equal(own, atSource) || slices.Equal(own, wanted) {
		own = carried
	}
	for _, name := range api.CollectorFinalizers {
		// The source's collector may not be done yet, and removes its finalizer itself.
		stays := slices.Contains(carried, name) || d.leftToSource && slices.Contains(atSource, name)
		if stays != slices.Contains(own, name) {
			own = api.Without(own, name)
			if stays {
				own = append(own, name)
			}
		}
		if slices.Contains(had, name) && !slices.Contains(wanted, name) {
			d.private.Holds = api.Without(d.private.Holds, name)
		}
	}
	if !slices.Equal(own, d.next.GetFinalizers()) {
		d.next.SetFinalizers(own)
	}
}

// dropUnshownFinalizers takes back those that have just been carried, and that Convert does not show. No one could remove them.
func (d *draft) dropUnshownFinalizers(result metav1.Object) {
	for _, name := range d.wanted.GetFinalizers() {
		if !slices.Contains(result.GetFinalizers(), name) && !slices.Contains(d.before.GetFinalizers(), name) {
			d.next.SetFinalizers(api.Without(d.next.GetFinalizers(), name))
		}
	}
}

// carry applies a change of a served list, from had to wanted, to the source's list.
// What Convert has made up stays out of that, and what it has hidden stays in.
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
