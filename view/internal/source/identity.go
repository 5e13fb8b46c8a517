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
)

// UID is view.UID.
func UID(view schema.GroupResource, source types.UID) types.UID {
	return types.UID(uuid.NewSHA1(uuid.NameSpaceURL, []byte("freshet.io/view/"+view.String()+"/"+string(source))).String())
}

// identify gives a served object its UID, unless Convert has made one up. source is empty if that has none.
func (s *Served) identify(served metav1.Object, source types.UID) {
	switch {
	case served.GetUID() != "" && served.GetUID() != source:
	case s.SourceUIDs:
		served.SetUID(source)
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
	// An owner is looked for in its dependent's namespace.
	if served.GetOwnerReferences() == nil && served.GetNamespace() == source.GetNamespace() {
		served.SetOwnerReferences(slices.Clone(source.GetOwnerReferences()))
	}
	if served.GetFinalizers() == nil {
		served.SetFinalizers(slices.Clone(source.GetFinalizers()))
	}
	if own := served.GetGenerateName(); own == "" || own == source.GetGenerateName() {
		served.SetGenerateName(RenamePrefix(source.GetGenerateName(), s.Rename.Name.toView))
	}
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
func (s *Served) Stub(id types.NamespacedName, source metav1.Object) runtime.Object {
	obj := s.New()
	served := MetadataOf(obj)
	served.SetNamespace(id.Namespace)
	served.SetName(id.Name)
	served.SetLabels(source.GetLabels())
	s.identify(served, source.GetUID())
	s.carryMetadata(served, source)
	return obj
}
