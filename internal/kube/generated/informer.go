package generated

import "reflect"

// Inside returns client-go's shared informer, without the typed wrappers that generated code puts around it.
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

// Field returns a pointer to a field of client-go's shared informer, which must not have started. It returns nil if there is
// no field with that name and type.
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
