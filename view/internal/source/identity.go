package source

// This file gives a served object the metadata that garbage collection goes by.

import (
	"slices"
	"strconv"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/internal/base/corrupt"
)

// UID is view.UID.
func UID(view schema.GroupResource, source types.UID) types.UID {
	return types.UID(uuid.NewSHA1(uuid.NameSpaceURL, []byte("freshet.io/view/"+view.String()+"/"+string(source))).String())
}

// identify gives a served object its UID, unless Convert has made one up. source is empty if that has none.
func (s *Served) identify(served metav1.Object, source types.UID) {
	switch {
	case served.GetUID() != "" && served.GetUID() != source:
	case source != "":
		served.SetUID(UID(s.Resource, source))
	default:
		served.SetUID(s.uidByName(served))
	}
}

func (s *Served) uidByName(served metav1.Object) types.UID {
	created := strconv.FormatInt(served.GetCreationTimestamp().Unix(), 10)
	return UID(s.Resource, types.UID(IDOf(served).String()+"/"+created))
}

// Replaces reports whether a is known to be another object than b, and not a
// version of it. A client that waits for b's deletion must then see one. Either may be nil.
func (s *Served) Replaces(a, b runtime.Object) bool {
	if a == nil || b == nil {
		return false
	}
	first, second := MetadataOf(a), MetadataOf(b)
	lacksUID := func(obj metav1.Object) bool { return obj.GetUID() == "" || obj.GetUID() == s.uidByName(obj) }
	// A source that gives an object a UID, or omits it, has not replaced the object.
	return first.GetUID() != second.GetUID() && lacksUID(first) == lacksUID(second)
}

// carryMetadata fills in what Convert has left nil or empty.
func (s *Served) carryMetadata(served, source metav1.Object) {
	if served.GetOwnerReferences() == nil {
		served.SetOwnerReferences(slices.Clone(source.GetOwnerReferences()))
	}
	s.hideForeignOwners(served, source)
	if served.GetFinalizers() == nil {
		served.SetFinalizers(slices.Clone(source.GetFinalizers()))
	}
	if own := served.GetGenerateName(); own == "" || own == source.GetGenerateName() {
		served.SetGenerateName(RenamePrefix(source.GetGenerateName(), s.Rename.Name.toView))
	}
}

// SharesOwners reports whether an owner reference means the same in a served object and in its source.
// A collector looks for an owner in its own cluster, and in the dependent's namespace.
func (s *Served) SharesOwners(served, source metav1.Object) bool {
	return s.SameCluster && served.GetNamespace() == source.GetNamespace()
}

// hideForeignOwners removes the references to the source and to its owners where they would dangle, whatever Convert has set.
func (s *Served) hideForeignOwners(served, source metav1.Object) {
	if shown := served.GetOwnerReferences(); len(shown) > 0 && !s.SharesOwners(served, source) {
		shown = WithoutOwners(shown, metav1.OwnerReference{UID: source.GetUID()})
		served.SetOwnerReferences(WithoutOwners(shown, source.GetOwnerReferences()...))
	}
}

// HasOwner goes by the UID, as a collector does.
func HasOwner(owners []metav1.OwnerReference, uid types.UID) bool {
	return slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool { return owner.UID == uid })
}

// WithoutOwners returns a new list, or nil if nothing is left.
func WithoutOwners(owners []metav1.OwnerReference, unwanted ...metav1.OwnerReference) (rest []metav1.OwnerReference) {
	for _, owner := range owners {
		if !HasOwner(unwanted, owner.UID) {
			rest = append(rest, owner)
		}
	}
	return rest
}

// RenamePrefix maps a generateName, unless that makes it invalid, as a suffix would.
func RenamePrefix(prefix string, rename func(string) (string, bool)) string {
	if prefix == "" {
		return ""
	}
	renamed, ok := rename(prefix)
	if !ok || renamed != "" && len(validation.NameIsDNSSubdomain(renamed, true)) > 0 {
		return prefix
	}
	return renamed
}

// Stub returns an object that has only the metadata of its source, which cannot be converted.
// It is nil if the author's UID fails too.
func (m *Mapper[S]) Stub(id types.NamespacedName, source S) runtime.Object {
	defer corrupt.Recover(id.String(), new(error))
	original, _ := metadataIn(source)
	obj := m.New()
	served := MetadataOf(obj)
	served.SetNamespace(id.Namespace)
	served.SetName(id.Name)
	served.SetLabels(original.GetLabels())
	m.complete(served, source)
	return obj
}

// complete gives a served object its UID, and what it takes from its source.
func (m *Mapper[S]) complete(served metav1.Object, source S) {
	if m.UID != nil {
		served.SetUID(m.UID(source))
	}
	original, ok := metadataIn(source)
	if !ok {
		m.identify(served, "")
		return
	}
	m.identify(served, original.GetUID())
	m.carryMetadata(served, original)
}
