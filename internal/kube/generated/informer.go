package generated

import "reflect"

// ReplaceStore gives client-go's shared informer, which has not been started, another store.
// It changes nothing if the informer's insides are not those that it knows.
func ReplaceStore[Informer, Store any](informer Informer, store Store) {
	inner := reflect.ValueOf(informer)
	for inner.Kind() == reflect.Pointer && inner.Elem().Kind() == reflect.Struct {
		if field := inner.Elem().FieldByName("indexer"); field.IsValid() && field.Type() == reflect.TypeFor[Store]() {
			settable(field).Set(reflect.ValueOf(store))
			return
		}
		// Generated code wraps it in a typed informer.
		wrapped := inner.Elem().FieldByName("SharedIndexInformer")
		if wrapped.Kind() != reflect.Interface {
			return
		}
		inner = wrapped.Elem()
	}
}
