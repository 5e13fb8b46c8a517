package view

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The served object's managed fields describe its own schema, and the source's
// describe another. So they are kept in an annotation of the source object.

func managedFieldsKey(view schema.GroupResource) string {
	return "managed-fields.freshet.io/" + view.Resource
}

// takeManagedFields removes them from a source object. It returns none if the annotation is damaged.
func takeManagedFields(source *unstructured.Unstructured, view schema.GroupResource) (entries []metav1.ManagedFieldsEntry) {
	annotations := source.GetAnnotations()
	text, found := annotations[managedFieldsKey(view)]
	if !found {
		return nil
	}
	delete(annotations, managedFieldsKey(view))
	if len(annotations) == 0 {
		annotations = nil
	}
	source.SetAnnotations(annotations)
	if json.Unmarshal([]byte(text), &entries) != nil {
		return nil
	}
	return entries
}

// putManagedFields replaces whatever a source object has there, so that no client can forge it.
func putManagedFields(source *unstructured.Unstructured, view schema.GroupResource, entries []metav1.ManagedFieldsEntry) error {
	takeManagedFields(source, view)
	if len(entries) == 0 {
		return nil
	}
	text, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	source.SetAnnotations(labels.Merge(source.GetAnnotations(), labels.Set{managedFieldsKey(view): string(text)}))
	return nil
}
