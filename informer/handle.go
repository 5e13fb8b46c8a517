package informer

import (
	"os"
	"reflect"
	"strconv"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/consistencydetector"

	"github.com/freshet-io/freshet/internal/object"
)

// handle stands for an object inside client-go's informer.
type handle struct {
	object.Shared
	// These are all that client-go reads: for the key, and to tell a resync from a change.
	namespace, name, resourceVersion string
}

// GetObjectMeta implements metav1.ObjectMetaAccessor.
func (h *handle) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: h.namespace, Name: h.name, ResourceVersion: h.resourceVersion}
}

var detectsMutations, _ = strconv.ParseBool(os.Getenv("KUBE_CACHE_MUTATION_DETECTOR"))

// toHandle returns the object itself if that does not pack.
func (p *packed) toHandle(obj any) any {
	// An API's types are plain data. A transform's own may hold pointers whose identity matters.
	if reflect.TypeOf(obj) != p.objectType {
		return obj
	}
	// client-go's aids for debugging compare whole objects.
	if detectsMutations || consistencydetector.IsDataConsistencyDetectionForWatchListEnabled() {
		return obj
	}
	whole, isObject := obj.(runtime.Object)
	metadata, err := meta.Accessor(obj)
	if !isObject || err != nil {
		return obj
	}
	h := &handle{namespace: metadata.GetNamespace(), name: metadata.GetName(), resourceVersion: metadata.GetResourceVersion()}
	if !p.store.pool.Share(&h.Shared, whole) {
		return obj
	}
	return h
}

// toObject undoes toHandle.
func toObject(held any) any {
	if h, ok := held.(*handle); ok {
		return h.Object()
	}
	return held
}
