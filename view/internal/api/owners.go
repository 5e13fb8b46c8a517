package api

// An owner reference has its meaning in one namespace of one cluster. Anywhere else it dangles,
// and a collector deletes its object. So each side shows only the owners that mean something
// there. Those of the served object that its source cannot have are kept apart, in an annotation.
//
// An object must stay while any of its owners does. So a side that shows only some of them also
// has an anchor: a reference to the object itself. A collector takes that for a live owner,
// and drops the reference to a deleted one instead of deleting the object.

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/freshet-io/freshet/internal/base/ownerrecord"
	"github.com/freshet-io/freshet/view/internal/source"
)

// decodeOwners reads an owner record, and merges Carried into Apart. A damaged record has no owners.
func decodeOwners(text string, original *unstructured.Unstructured) ownerrecord.Record {
	var record ownerrecord.Record
	if text == "" || json.Unmarshal([]byte(text), &record) != nil {
		return ownerrecord.Record{}
	}
	carried := slices.DeleteFunc(original.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return !slices.Contains(record.Carried, owner.UID) })
	return ownerrecord.Record{Apart: append(carried, record.Apart...), Dropped: record.Dropped}
}

func encodeOwners(owners ownerrecord.Record) string {
	if len(owners.Apart)+len(owners.Dropped) == 0 {
		return ""
	}
	text, _ := json.Marshal(owners) // It has only strings and flags.
	return string(text)
}

// allApart returns the owners that any view of a source object keeps in an annotation.
func allApart(original *unstructured.Unstructured) (owners []metav1.OwnerReference) {
	for key, text := range original.GetAnnotations() {
		if ownerrecord.IsKey(key) {
			owners = append(owners, decodeOwners(text, original).Apart...)
		}
	}
	return owners
}

func anchorOf(obj metav1.Object, kind schema.GroupVersionKind) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Name: obj.GetName(), UID: obj.GetUID()}
}

func withoutAnchor(obj metav1.Object) []metav1.OwnerReference {
	return source.WithoutOwners(obj.GetOwnerReferences(), metav1.OwnerReference{UID: obj.GetUID()})
}

// hasAnchor reports whether a source object has an anchor. Without an owner record, a reference to itself is not a
// view's anchor.
func hasAnchor(original metav1.Object, apart []metav1.OwnerReference) bool {
	return len(apart) > 0 && source.HasOwner(original.GetOwnerReferences(), original.GetUID())
}

// needsAnchor reports whether the source's collector could delete an object that still has an owner elsewhere. Other
// objects get no anchor, because a restored copy has another UID, and would be deleted for that reference.
func needsAnchor(original metav1.Object, apart []metav1.OwnerReference) bool {
	own := withoutAnchor(original)
	return len(own) > 0 && original.GetUID() != "" && len(source.WithoutOwners(apart, own...)) > 0
}

func addAnchor(original *unstructured.Unstructured) {
	apart := allApart(original)
	if needsAnchor(original, apart) && !hasAnchor(original, apart) && original.GetDeletionTimestamp() == nil {
		original.SetOwnerReferences(append(original.GetOwnerReferences(), anchorOf(original, original.GroupVersionKind())))
	}
}

// shownOwners returns the owners of a served object, without an anchor.
func shownOwners(converted []metav1.OwnerReference, original metav1.Object, kept ownerrecord.Record) (shown []metav1.OwnerReference) {
	isController := func(owner metav1.OwnerReference) bool { return ptr.Deref(owner.Controller, false) }
	for _, owner := range source.WithoutOwners(converted, kept.Apart...) {
		// An object with two controllers is invalid, so no one could update it.
		if slices.Contains(kept.Dropped, owner.UID) || isController(owner) && slices.ContainsFunc(kept.Apart, isController) {
			continue
		}
		// A served object is deleted with its source, so a source that waited for its served object would wait for ever.
		if owner.UID == original.GetUID() && original.GetDeletionTimestamp() != nil {
			owner.BlockOwnerDeletion = nil
		}
		shown = append(shown, owner)
	}
	return append(shown, kept.Apart...)
}

// showOwners sets a served object's owners, and adds an anchor if some owners are hidden. own has the source object's
// owners, and apart has the owners in the records of all its views.
func (s *Source) showOwners(served metav1.Object, shown, own, apart []metav1.OwnerReference) {
	hides := len(source.WithoutOwners(slices.Concat(own, apart), shown...)) > 0
	// An object that shows no owners needs no anchor, unless a view of this view has recorded owners and must learn of the
	// hidden ones.
	if s.Writer != nil && hides && len(shown)+len(apart) > 0 && !source.HasOwner(shown, served.GetUID()) {
		shown = append(shown, anchorOf(served, s.Writer.Kind))
	}
	if len(shown)+len(served.GetOwnerReferences()) > 0 {
		served.SetOwnerReferences(shown)
	}
}
