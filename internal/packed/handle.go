package packed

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

// handle takes the place of a packed object inside client-go's informer.
type handle struct {
	object.Value
	// metadata is the namespace, name and resource version, which are all that client-go reads. They are joined in one
	// string, which is less work for the garbage collector.
	metadata          string
	nameAt, versionAt uint32
	// labels lets a selector reject the object without unpacking it.
	labels labelSet
}

func newHandle(of metav1.Object) *handle {
	namespace, name := of.GetNamespace(), of.GetName()
	return &handle{metadata: namespace + name + of.GetResourceVersion(), nameAt: uint32(len(namespace)), versionAt: uint32(len(namespace) + len(name))}
}

func (h *handle) namespace() string { return h.metadata[:h.nameAt] }
func (h *handle) name() string      { return h.metadata[h.nameAt:h.versionAt] }
func (h *handle) version() string   { return h.metadata[h.versionAt:] }

// GetObjectMeta implements metav1.ObjectMetaAccessor.
func (h *handle) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: h.namespace(), Name: h.name(), ResourceVersion: h.version()}
}

var detectsMutations, _ = strconv.ParseBool(os.Getenv("KUBE_CACHE_MUTATION_DETECTOR"))

// comparesObjects reports whether one of client-go's debugging detectors is on. The detectors need whole objects.
func comparesObjects() bool {
	return detectsMutations || consistencydetector.IsDataConsistencyDetectionForWatchListEnabled()
}

// toHandle packs an object and returns its handle. If the object cannot be packed, it returns the object itself.
func (p *informer) toHandle(obj any) any {
	// API types are plain data. A type that a transform returns may hold pointers whose identity matters.
	if reflect.TypeOf(obj) != p.objectType {
		return obj
	}
	if comparesObjects() {
		return obj
	}
	whole, isObject := obj.(runtime.Object)
	metadata, err := meta.Accessor(obj)
	if !isObject || err != nil {
		return obj
	}
	h := newHandle(metadata)
	p.store.pool.Hold(&h.Value, object.Item{Object: whole})
	if !h.IsPacked() {
		return obj
	}
	h.labels = newLabelSet(metadata.GetLabels())
	return h
}

// valueOf returns a handle's value, or nil if held is not a handle.
func valueOf(held any) *object.Value {
	if h, ok := held.(*handle); ok {
		return &h.Value
	}
	return nil
}

// toObject undoes toHandle.
func (s *store) toObject(held any) any {
	if h, ok := held.(*handle); ok {
		return s.pool.Object(&h.Value)
	}
	return held
}
