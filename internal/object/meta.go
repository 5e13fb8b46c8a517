package object

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// This file implements metav1.Object. No getter hands out a part of the shared
// object, and no setter touches it.

func (o *handle) GetNamespace() string              { return o.read().GetNamespace() }
func (o *handle) GetName() string                   { return o.read().GetName() }
func (o *handle) GetGenerateName() string           { return o.read().GetGenerateName() }
func (o *handle) GetUID() types.UID                 { return o.read().GetUID() }
func (o *handle) GetGeneration() int64              { return o.read().GetGeneration() }
func (o *handle) GetSelfLink() string               { return o.read().GetSelfLink() }
func (o *handle) GetCreationTimestamp() metav1.Time { return o.read().GetCreationTimestamp() }
func (o *handle) GetDeletionTimestamp() *metav1.Time {
	return lend(o, metav1.Object.GetDeletionTimestamp, clonePointer)
}
func (o *handle) GetDeletionGracePeriodSeconds() *int64 {
	return lend(o, metav1.Object.GetDeletionGracePeriodSeconds, clonePointer)
}
func (o *handle) GetLabels() map[string]string { return lend(o, metav1.Object.GetLabels, maps.Clone) }
func (o *handle) GetAnnotations() map[string]string {
	return lend(o, metav1.Object.GetAnnotations, maps.Clone)
}
func (o *handle) GetFinalizers() []string { return lend(o, metav1.Object.GetFinalizers, slices.Clone) }
func (o *handle) GetOwnerReferences() []metav1.OwnerReference {
	return lend(o, metav1.Object.GetOwnerReferences, cloneEach)
}
func (o *handle) GetManagedFields() []metav1.ManagedFieldsEntry {
	return lend(o, metav1.Object.GetManagedFields, cloneEach)
}

func (o *handle) SetNamespace(v string)                          { o.write().SetNamespace(v) }
func (o *handle) SetName(v string)                               { o.write().SetName(v) }
func (o *handle) SetGenerateName(v string)                       { o.write().SetGenerateName(v) }
func (o *handle) SetUID(v types.UID)                             { o.write().SetUID(v) }
func (o *handle) SetResourceVersion(v string)                    { o.write().SetResourceVersion(v) }
func (o *handle) SetGeneration(v int64)                          { o.write().SetGeneration(v) }
func (o *handle) SetSelfLink(v string)                           { o.write().SetSelfLink(v) }
func (o *handle) SetCreationTimestamp(v metav1.Time)             { o.write().SetCreationTimestamp(v) }
func (o *handle) SetDeletionTimestamp(v *metav1.Time)            { o.write().SetDeletionTimestamp(v) }
func (o *handle) SetDeletionGracePeriodSeconds(v *int64)         { o.write().SetDeletionGracePeriodSeconds(v) }
func (o *handle) SetLabels(v map[string]string)                  { o.write().SetLabels(v) }
func (o *handle) SetAnnotations(v map[string]string)             { o.write().SetAnnotations(v) }
func (o *handle) SetFinalizers(v []string)                       { o.write().SetFinalizers(v) }
func (o *handle) SetOwnerReferences(v []metav1.OwnerReference)   { o.write().SetOwnerReferences(v) }
func (o *handle) SetManagedFields(v []metav1.ManagedFieldsEntry) { o.write().SetManagedFields(v) }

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
