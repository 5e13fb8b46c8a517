package api

// This file has what a view keeps in a source object, and shows to neither Convert nor Back.

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/view/internal/managed"
	"github.com/freshet-io/freshet/view/internal/source"
)

// Private is what a view keeps in a source object.
type Private struct {
	ManagedFields string
	Owners        OwnerRecord
	// Holds has the collector's finalizers for which the view has one of its own.
	Holds []string
}

// OwnerRecord has the owners that were set through the view, and that no collector at the source follows.
type OwnerRecord struct {
	// Apart are not in the source's metadata, where they would dangle.
	Apart []metav1.OwnerReference `json:"apart,omitempty"`
	// Carried are there, in a source without a collector.
	Carried []types.UID `json:"carried,omitempty"`
}

// ManagedFieldsKey names the annotation that has those.
func (s *Source) ManagedFieldsKey() string { return s.privateKey(managedFieldsKey) }

const (
	managedFieldsKey = "managed-fields"
	ownersKey        = "owners"
)

// privateKey names an annotation or a finalizer. Several views may have one source.
func (s *Source) privateKey(name string) string {
	return strings.TrimPrefix(s.mapper.Resource.Group+".", ".") + name + ".freshet.io/" + s.mapper.Resource.Resource
}

// TakePrivate removes it from a source object.
func (s *Source) TakePrivate(original metav1.Object) (p Private) {
	// Format v1 has no group in its key. Each write removes it, so where both are there it is the later.
	v1 := setAnnotation(original, managedFieldsKey+".freshet.io/"+s.mapper.Resource.Resource, "")
	p.ManagedFields = cmp.Or(v1, setAnnotation(original, s.privateKey(managedFieldsKey), ""))
	if text := setAnnotation(original, s.privateKey(ownersKey), ""); text != "" {
		_ = json.Unmarshal([]byte(text), &p.Owners) // A damaged one has none.
	}
	for _, name := range CollectorFinalizers {
		if finalizers := original.GetFinalizers(); slices.Contains(finalizers, s.holdFor(name)) {
			p.Holds = append(p.Holds, name)
			original.SetFinalizers(Without(finalizers, s.holdFor(name)))
		}
	}
	return p
}

// PutPrivate undoes TakePrivate.
func (s *Source) PutPrivate(original metav1.Object, p Private) {
	setAnnotation(original, s.privateKey(managedFieldsKey), p.ManagedFields)
	if len(p.Owners.Apart)+len(p.Owners.Carried) > 0 {
		text, _ := json.Marshal(p.Owners) // It has only strings and flags.
		setAnnotation(original, s.privateKey(ownersKey), string(text))
	}
	for _, name := range p.Holds {
		original.SetFinalizers(append(original.GetFinalizers(), s.holdFor(name)))
	}
}

// setAnnotation returns the value that it replaces. An empty value is none.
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

// complete gives a served object the metadata that only an API's source object and its private data have.
func (s *Source) complete(obj runtime.Object, original metav1.Object, p Private) {
	served := source.MetadataOf(obj)
	served.SetResourceVersion(original.GetResourceVersion())
	served.SetGeneration(cmp.Or(served.GetGeneration(), original.GetGeneration()))
	served.SetCreationTimestamp(cmp.Or(served.GetCreationTimestamp(), original.GetCreationTimestamp()))
	if served.GetDeletionTimestamp() == nil {
		served.SetDeletionTimestamp(original.GetDeletionTimestamp())
		served.SetDeletionGracePeriodSeconds(original.GetDeletionGracePeriodSeconds())
	}
	if len(p.Owners.Apart) > 0 {
		served.SetOwnerReferences(append(served.GetOwnerReferences(), p.Owners.Apart...))
	}
	showCollectorFinalizers(served, original, p.Holds)
	served.SetManagedFields(nil)
	if p.ManagedFields != "" {
		served.SetManagedFields(managed.Decode(p.ManagedFields, obj, original.GetManagedFields(), s.mapper.Resource.String()))
	}
}

// CollectorFinalizers are those that the garbage collector removes.
var CollectorFinalizers = []string{metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents}

// holdFor names the view's finalizer for one of the collector's.
func (s *Source) holdFor(finalizer string) string {
	return s.privateKey(strings.ToLower(finalizer))
}

// showCollectorFinalizers adds those to a served object, whatever Convert has made of them.
func showCollectorFinalizers(served, original metav1.Object, holds []string) {
	for _, name := range CollectorFinalizers {
		held := original.GetDeletionTimestamp() != nil && slices.Contains(holds, name)
		if (held || slices.Contains(original.GetFinalizers(), name)) && !slices.Contains(served.GetFinalizers(), name) {
			served.SetFinalizers(append(served.GetFinalizers(), name))
		}
	}
}

// Without removes a finalizer. It returns nil if nothing is left.
func Without(list []string, unwanted string) (rest []string) {
	for _, item := range list {
		if item != unwanted {
			rest = append(rest, item)
		}
	}
	return rest
}
