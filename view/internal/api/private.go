package api

// This file has what a view keeps in a source object, and shows to neither Convert nor Back.

import (
	"cmp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/freshet-io/freshet/internal/base/ownerrecord"
)

// Private is what a view keeps in a source object.
type Private struct {
	ManagedFields string
	Owners        ownerrecord.Record
	// Holds has the collector's finalizers for which the source object has a hold.
	Holds []string
}

// ManagedFieldsKey names the annotation that has the served object's managed fields.
func (s *Source) ManagedFieldsKey() string { return s.privateKey(managedFieldsKey) }

const (
	managedFieldsKey = "managed-fields"
	ownersKey        = "owners"
	privateDomain    = ".freshet.io/"
)

// privateKey names an annotation or a finalizer. Several views may have one source.
func (s *Source) privateKey(name string) string {
	return strings.TrimPrefix(s.mapper.Resource.Group+".", ".") + name + privateDomain + s.mapper.Resource.Resource
}

// TakePrivate removes the view's private data from a source object, and returns the data.
func (s *Source) TakePrivate(original *unstructured.Unstructured) Private {
	return s.takePrivate(original, allApart(original))
}

// takePrivate is for a caller that has the result of allApart.
func (s *Source) takePrivate(original *unstructured.Unstructured, apart []metav1.OwnerReference) (p Private) {
	// Format v1 has no group in its key. Each write removes it, so where both are there it is the later.
	v1 := setAnnotation(original, managedFieldsKey+privateDomain+s.mapper.Resource.Resource, "")
	p.ManagedFields = cmp.Or(v1, setAnnotation(original, s.privateKey(managedFieldsKey), ""))
	if hasAnchor(original, apart) {
		original.SetOwnerReferences(withoutAnchor(original))
	}
	p.Owners = decodeOwners(setAnnotation(original, s.privateKey(ownersKey), ""), original)
	p.Holds = s.Holds(original)
	for _, name := range p.Holds {
		original.SetFinalizers(Without(original.GetFinalizers(), s.holdFor(name)))
	}
	return p
}

// PutPrivate undoes TakePrivate.
func (s *Source) PutPrivate(original *unstructured.Unstructured, p Private) {
	setAnnotation(original, s.privateKey(managedFieldsKey), p.ManagedFields)
	setAnnotation(original, s.privateKey(ownersKey), encodeOwners(p.Owners))
	addAnchor(original)
	if s.lacksEarlyHold(original, p.Holds) {
		p.Holds = []string{metav1.FinalizerOrphanDependents}
	}
	for _, name := range p.Holds {
		original.SetFinalizers(append(original.GetFinalizers(), s.holdFor(name)))
	}
}

// KeepOtherViews copies the annotations of other views from before to next, unless the served object shows them. A
// client that never saw such an annotation cannot have meant to remove it.
func KeepOtherViews(next, before, served metav1.Object) {
	for key, value := range before.GetAnnotations() {
		_, shown := served.GetAnnotations()[key]
		if !shown && (ownerrecord.IsKey(key) || isManagedFieldsKey(key)) {
			setAnnotation(next, key, value)
		}
	}
}

// isManagedFieldsKey reports whether an annotation has the managed fields of any view.
func isManagedFieldsKey(key string) bool {
	return strings.Contains("."+key, "."+managedFieldsKey+privateDomain)
}

// setAnnotation returns the value that it replaces. An empty value removes the annotation.
func setAnnotation(obj metav1.Object, key, value string) (old string) {
	annotations := obj.GetAnnotations()
	old, found := annotations[key]
	switch {
	case value != "" && annotations == nil:
		annotations = map[string]string{key: value}
	case value != "":
		annotations[key] = value
	case !found:
		return ""
	case len(annotations) == 1:
		annotations = nil
	default:
		delete(annotations, key)
	}
	obj.SetAnnotations(annotations)
	return old
}
