package kube

// A registry.Store of v0.37 has a Decorator hook, which edits the objects that it reads. v0.38 lacks
// that field, so the field is found by name. In v0.38, the hook is part of the codec, and storage has run it.

import (
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/generic/registry"
)

func hookOf(store *registry.Store) reflect.Value {
	return reflect.ValueOf(store).Elem().FieldByName("Decorator")
}

// Decorated returns a stored object as the registry's Get shows it. It leaves obj as it is.
func Decorated(store *registry.Store, obj runtime.Object) runtime.Object {
	hook := hookOf(store)
	if !hook.IsValid() || hook.IsNil() {
		return obj
	}
	obj = obj.DeepCopyObject()
	hook.Interface().(func(runtime.Object))(obj)
	return obj
}

// Undecorated returns a registry that reads the same storage without the hook.
func Undecorated(store *registry.Store) *registry.Store {
	bare := *store
	if hook := hookOf(&bare); hook.IsValid() {
		hook.SetZero()
	}
	return &bare
}
