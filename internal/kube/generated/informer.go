package generated

import "reflect"

// Inside returns client-go's own shared informer, which generated code wraps in a typed one.
func Inside[Informer any](informer Informer) Informer {
	for {
		outer := reflect.Indirect(reflect.ValueOf(informer))
		if outer.Kind() != reflect.Struct {
			return informer
		}
		wrapped := outer.FieldByName("SharedIndexInformer")
		if !wrapped.IsValid() || wrapped.Type() != reflect.TypeFor[Informer]() {
			return informer
		}
		informer = wrapped.Interface().(Informer)
	}
}

// Field returns a field of client-go's shared informer, which has not been started.
// It returns nil if the informer's insides are not those that it knows.
func Field[T, Informer any](informer Informer, name string) *T {
	inner := reflect.ValueOf(Inside(informer))
	if inner.Kind() != reflect.Pointer || inner.Elem().Kind() != reflect.Struct {
		return nil
	}
	field := inner.Elem().FieldByName(name)
	if !field.IsValid() || field.Type() != reflect.TypeFor[T]() {
		return nil
	}
	return (*T)(field.Addr().UnsafePointer())
}
