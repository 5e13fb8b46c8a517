package view

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/warning"

	"github.com/freshet-io/freshet/view/internal/api"
)

// Collectors says where Kubernetes' garbage collector runs, which a view cannot find out.
//
// The zero value stands for OnBothSides if the source is in the same cluster. Otherwise it loses nothing
// anywhere: an orphan deletion waits for the view's collector, and a foreground deletion does not.
type Collectors int

const (
	// OnBothSides is for a view behind an APIService whose source is in a cluster, be that the same or another.
	OnBothSides Collectors = iota + 1
	// NoneAtView is for a view that no collector sees. No deletion waits for one.
	NoneAtView
	// OnlyAtView is for a source that no collector sees. The view's collector ends the source's deletion too.
	OnlyAtView
)

// needHold reports whether a deletion waits for the view's collector to remove a finalizer, which may be empty.
func (c Collectors) needHold(finalizer string) bool {
	switch finalizer {
	case metav1.FinalizerOrphanDependents:
		return c != NoneAtView
	case metav1.FinalizerDeleteDependents:
		return c == OnBothSides || c == OnlyAtView
	}
	return false
}

// carryFinalizers makes the served object's change of finalizers in the source too.
// If Back has made a change of its own, that counts, but for the collector's finalizers.
func (t target) carryFinalizers(ctx context.Context, d *draft) {
	atSource, had, wanted := d.before.GetFinalizers(), d.old.GetFinalizers(), d.wanted.GetFinalizers()
	carried := carry(atSource, had, wanted, func(name string) string { return name })
	own := d.next.GetFinalizers()
	if own == nil && d.rebuilt || slices.Equal(own, atSource) || slices.Equal(own, wanted) {
		own = carried
	}
	// The source's collector may not be done yet, and removes its finalizers itself.
	leftToSource := d.before.GetDeletionTimestamp() != nil && t.writes.Collectors != OnlyAtView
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
		d.private.Holds = api.Without(d.private.Holds, name)
		if stays {
			warning.AddWarning(ctx, "", fmt.Sprintf("the finalizer %s stays until the source's garbage collector is done", name))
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
