// Package generated reaches into the unexported fields of informer-gen's code and of client-go's shared informer. The tests
// of package informer fail if upstream changes those fields.
package generated

import (
	"fmt"
	"reflect"
)

// WithFactory returns a copy of a generated resource, such as a PodInformer, that calls the factory other in place of own.
// This is the only way to reach the resource's constructor, which knows the factory's namespace and list options.
func WithFactory[Resource, Own, Other any](resource Resource, own Own, other Other) (none Resource, _ error) {
	original := reflect.ValueOf(resource)
	if original.Kind() != reflect.Pointer || original.Elem().Kind() != reflect.Struct {
		return none, notGenerated(resource)
	}
	clone := reflect.New(original.Type().Elem())
	clone.Elem().Set(original.Elem())
	field := clone.Elem().FieldByName("factory")
	if !field.IsValid() || !reflect.TypeOf(other).AssignableTo(field.Type()) {
		return none, notGenerated(resource)
	}
	factory := settable(field)
	if !factory.Equal(reflect.ValueOf(own)) {
		return none, fmt.Errorf("the %T is of another factory", resource)
	}
	factory.Set(reflect.ValueOf(other))
	return clone.Interface().(Resource), nil
}

// settable returns a writable view of an unexported field.
func settable(field reflect.Value) reflect.Value {
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

func notGenerated[Resource any](resource Resource) error {
	return fmt.Errorf("a %T is not what this kind of factory has for a resource, such as factory.Core().V1().Pods()", resource)
}
