package view

// This file takes a served object's owners to its source. internal/api/owners.go has the reasons.

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/view/internal/api"
	"github.com/freshet-io/freshet/view/internal/source"
)

// carryOwners makes the served object's change of owners in the source too, unless Back has made one of its own.
// It returns the record of owners so far, and leaves the draft without one.
func (t target) carryOwners(d *draft) (before api.Owners) {
	atSource, wanted := d.before.GetOwnerReferences(), d.wanted.GetOwnerReferences()
	own := d.next.GetOwnerReferences()
	if own == nil && d.rebuilt || sameOwners(own, atSource) || sameOwners(own, wanted) {
		own = carry(atSource, d.old.GetOwnerReferences(), wanted, func(owner metav1.OwnerReference) types.UID { return owner.UID })
	}
	if !t.served.SharesOwners(d.wanted, d.next) {
		own = source.WithoutOwners(own, source.WithoutOwners(wanted, atSource...)...)
	}
	d.setOwners(source.WithoutOwners(own, metav1.OwnerReference{UID: d.old.GetUID()}))
	before, d.private.Owners = d.private.Owners, api.Owners{}
	return before
}

// recordOwners notes how the wanted owners differ from those of a result without a record.
func (d *draft) recordOwners(before api.Owners, result metav1.Object) {
	atSource, had, wanted := d.before.GetOwnerReferences(), d.old.GetOwnerReferences(), d.wanted.GetOwnerReferences()
	converted := source.WithoutOwners(result.GetOwnerReferences(), metav1.OwnerReference{UID: d.old.GetUID()})
	// Those that Convert has made up come and go with the source's content, and an anchor with the other owners.
	madeUp := source.WithoutOwners(had, slices.Concat(atSource, before.Apart)...)
	record := &d.private.Owners
	record.Apart = source.WithoutOwners(wanted, slices.Concat(madeUp, converted)...)
	for _, owner := range source.WithoutOwners(converted, wanted...) {
		if source.HasOwner(had, owner.UID) || slices.Contains(before.Dropped, owner.UID) {
			record.Dropped = append(record.Dropped, owner.UID)
		}
	}
	if len(record.Apart) == 0 {
		return
	}
	// No one could remove a new one from the source that Convert does not show.
	d.setOwners(source.WithoutOwners(d.next.GetOwnerReferences(), source.WithoutOwners(record.Apart, atSource...)...))
	result.SetOwnerReferences(append(converted, record.Apart...))
}

func (d *draft) setOwners(owners []metav1.OwnerReference) {
	if !sameOwners(owners, d.next.GetOwnerReferences()) {
		d.next.SetOwnerReferences(owners)
	}
}

func sameOwners(a, b []metav1.OwnerReference) bool { return equality.Semantic.DeepEqual(a, b) }
