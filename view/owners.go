package view

// An owner reference has its meaning in one namespace of one cluster. Anywhere else
// it dangles, and a collector deletes its object. So a reference goes into the source's
// metadata only where it means the same, and the served object's collector never acts
// on one that came from there: the source's own collector does.

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/view/internal/api"
)

func uidOf(owner metav1.OwnerReference) types.UID { return owner.UID }

func hasOwner(owners []metav1.OwnerReference, uid types.UID) bool {
	return slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool { return owner.UID == uid })
}

// ownersFromSource returns those of a served object's owners that are the business of the source's collector.
func ownersFromSource(r api.OwnerRecord, served, original metav1.Object) []metav1.OwnerReference {
	return slices.DeleteFunc(original.GetOwnerReferences(), func(owner metav1.OwnerReference) bool {
		return slices.Contains(r.Carried, owner.UID) || !hasOwner(served.GetOwnerReferences(), owner.UID)
	})
}

// carryOwners makes the served object's change of owners in the source too, unless Back has made one of its own.
func (t target) carryOwners(ctx context.Context, d *draft) error {
	record, atSource := d.private.Owners, d.before.GetOwnerReferences()
	had, wanted := d.old.GetOwnerReferences(), d.wanted.GetOwnerReferences()
	isNew := func(owner metav1.OwnerReference) bool {
		return !hasOwner(had, owner.UID) && !hasOwner(atSource, owner.UID)
	}
	var at api.Site
	if slices.ContainsFunc(wanted, isNew) {
		var err error
		if at, err = t.api.Site(ctx); err != nil {
			return err
		}
	}
	dangles := !t.api.SharesOwners(at) || d.next.GetNamespace() != t.id.Namespace

	own := d.next.GetOwnerReferences()
	if own == nil && d.rebuilt {
		own = atSource
	}
	byBack := !sameOwners(own, atSource) && !sameOwners(own, wanted)
	d.private.Owners = api.OwnerRecord{}
	var shared []metav1.OwnerReference
	for _, owner := range wanted {
		if hasOwner(record.Apart, owner.UID) || isNew(owner) && dangles && !byBack {
			d.private.Owners.Apart = append(d.private.Owners.Apart, owner)
		} else {
			shared = append(shared, owner)
		}
	}
	if !byBack {
		own = carry(atSource, had, shared, uidOf)
	}
	for _, owner := range ownersFromSource(record, d.old, d.before) {
		if d.byCollector && !hasOwner(own, owner.UID) {
			own = append(own, owner)
		}
	}
	for _, owner := range own {
		if slices.Contains(record.Carried, owner.UID) || at == api.NoCluster && isNew(owner) {
			d.private.Owners.Carried = append(d.private.Owners.Carried, owner.UID)
		}
	}
	if !sameOwners(own, d.next.GetOwnerReferences()) {
		d.next.SetOwnerReferences(own)
	}
	return nil
}

func sameOwners(a, b []metav1.OwnerReference) bool { return equality.Semantic.DeepEqual(a, b) }

// keepUnshownOwnersApart takes back those that have just been carried, and that Convert does not show. No one could remove them.
func (d *draft) keepUnshownOwnersApart(result metav1.Object) {
	for _, owner := range d.wanted.GetOwnerReferences() {
		own, record := d.next.GetOwnerReferences(), &d.private.Owners
		if !hasOwner(own, owner.UID) || hasOwner(result.GetOwnerReferences(), owner.UID) || hasOwner(d.before.GetOwnerReferences(), owner.UID) {
			continue
		}
		d.next.SetOwnerReferences(slices.DeleteFunc(own, func(other metav1.OwnerReference) bool { return other.UID == owner.UID }))
		record.Carried = slices.DeleteFunc(record.Carried, func(uid types.UID) bool { return uid == owner.UID })
		record.Apart = append(record.Apart, owner)
	}
}
