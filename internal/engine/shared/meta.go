package shared

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// This file implements metav1.Object. No getter hands out a part of the shared
// object, and no setter touches it.

func (o *object) GetNamespace() string              { return o.read().GetNamespace() }
func (o *object) GetName() string                   { return o.read().GetName() }
func (o *object) GetGenerateName() string           { return o.read().GetGenerateName() }
func (o *object) GetUID() types.UID                 { return o.read().GetUID() }
func (o *object) GetGeneration() int64              { return o.read().GetGeneration() }
func (o *object) GetSelfLink() string               { return o.read().GetSelfLink() }
func (o *object) GetCreationTimestamp() metav1.Time { return o.read().GetCreationTimestamp() }
func (o *object) GetDeletionTimestamp() *metav1.Time {
	return o.read().GetDeletionTimestamp().DeepCopy()
}
func (o *object) GetDeletionGracePeriodSeconds() *int64 {
	return clonePointer(o.read().GetDeletionGracePeriodSeconds())
}
func (o *object) GetLabels() map[string]string      { return maps.Clone(o.read().GetLabels()) }
func (o *object) GetAnnotations() map[string]string { return maps.Clone(o.read().GetAnnotations()) }
func (o *object) GetFinalizers() []string           { return slices.Clone(o.read().GetFinalizers()) }
func (o *object) GetOwnerReferences() []metav1.OwnerReference {
	return cloneEach(o.read().GetOwnerReferences())
}
func (o *object) GetManagedFields() []metav1.ManagedFieldsEntry {
	return cloneEach(o.read().GetManagedFields())
}

func (o *object) SetNamespace(v string)                          { o.write().SetNamespace(v) }
func (o *object) SetName(v string)                               { o.write().SetName(v) }
func (o *object) SetGenerateName(v string)                       { o.write().SetGenerateName(v) }
func (o *object) SetUID(v types.UID)                             { o.write().SetUID(v) }
func (o *object) SetResourceVersion(v string)                    { o.write().SetResourceVersion(v) }
func (o *object) SetGeneration(v int64)                          { o.write().SetGeneration(v) }
func (o *object) SetSelfLink(v string)                           { o.write().SetSelfLink(v) }
func (o *object) SetCreationTimestamp(v metav1.Time)             { o.write().SetCreationTimestamp(v) }
func (o *object) SetDeletionTimestamp(v *metav1.Time)            { o.write().SetDeletionTimestamp(v) }
func (o *object) SetDeletionGracePeriodSeconds(v *int64)         { o.write().SetDeletionGracePeriodSeconds(v) }
func (o *object) SetLabels(v map[string]string)                  { o.write().SetLabels(v) }
func (o *object) SetAnnotations(v map[string]string)             { o.write().SetAnnotations(v) }
func (o *object) SetFinalizers(v []string)                       { o.write().SetFinalizers(v) }
func (o *object) SetOwnerReferences(v []metav1.OwnerReference)   { o.write().SetOwnerReferences(v) }
func (o *object) SetManagedFields(v []metav1.ManagedFieldsEntry) { o.write().SetManagedFields(v) }

func clonePointer[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

func cloneEach[T any, P interface {
	*T
	DeepCopy() *T
}](items []T) []T {
	clones := slices.Clone(items)
	for i := range clones {
		clones[i] = *P(&items[i]).DeepCopy()
	}
	return clones
}
