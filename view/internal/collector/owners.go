package collector

// This file carries a served object's owners to its source object. api/owners.go explains the design.

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/internal/base/ownerrecord"
	"github.com/freshet-io/freshet/view/internal/source"
)

// CarryOwners applies the served object's change of owners to the source object, unless Back has changed the owners in
// its own way. It removes the owner record from Private and returns it, for RecordOwners.
func (e *Edit) CarryOwners(served *source.Served) (before ownerrecord.Record) {
	atSource, wanted := e.Before.GetOwnerReferences(), e.Wanted.GetOwnerReferences()
	own := e.Next.GetOwnerReferences()
	if own == nil && e.Rebuilt || sameOwners(own, atSource) || sameOwners(own, wanted) {
		own = carry(atSource, e.Old.GetOwnerReferences(), wanted, func(owner metav1.OwnerReference) types.UID { return owner.UID })
	}
	if !served.SharesOwners(e.Wanted, e.Next) {
		own = source.WithoutOwners(own, source.WithoutOwners(wanted, atSource...)...)
	}
	e.setOwners(source.WithoutOwners(own, metav1.OwnerReference{UID: e.Old.GetUID()}))
	before, e.Private.Owners = e.Private.Owners, ownerrecord.Record{}
	return before
}

// RecordOwners builds the new owner record. result is the served object as it would be without a record, so the record
// has the difference between result's owners and the wanted owners.
func (e *Edit) RecordOwners(before ownerrecord.Record, result metav1.Object) {
	atSource, had, wanted := e.Before.GetOwnerReferences(), e.Old.GetOwnerReferences(), e.Wanted.GetOwnerReferences()
	converted := source.WithoutOwners(result.GetOwnerReferences(), metav1.OwnerReference{UID: e.Old.GetUID()})
	// Owners that Convert made up are not recorded: they follow the source's content. An anchor follows the other owners.
	madeUp := source.WithoutOwners(had, slices.Concat(atSource, before.Apart)...)
	record := &e.Private.Owners
	record.Apart = source.WithoutOwners(wanted, slices.Concat(madeUp, converted)...)
	for _, owner := range source.WithoutOwners(converted, wanted...) {
		if source.HasOwner(had, owner.UID) || slices.Contains(before.Dropped, owner.UID) {
			record.Dropped = append(record.Dropped, owner.UID)
		}
	}
	if len(record.Apart) == 0 {
		return
	}
	// If Convert hides an owner that this write adds, keep it only in the record. In the source's metadata, no client
	// could remove it.
	e.setOwners(source.WithoutOwners(e.Next.GetOwnerReferences(), source.WithoutOwners(record.Apart, atSource...)...))
	result.SetOwnerReferences(append(converted, record.Apart...))
}

func (e *Edit) setOwners(owners []metav1.OwnerReference) {
	if !sameOwners(owners, e.Next.GetOwnerReferences()) {
		e.Next.SetOwnerReferences(owners)
	}
}

func sameOwners(a, b []metav1.OwnerReference) bool { return equality.Semantic.DeepEqual(a, b) }
