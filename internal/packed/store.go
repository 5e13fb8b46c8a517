package packed

import (
	"context"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/object"
)

// store is the store that users see. Its reads turn handles into objects. An object that a user adds is not packed.
type store struct {
	*labeledStore
	pool *object.Pool
}

func (s *store) Get(obj any) (any, bool, error)         { return s.one(s.labeledStore.Get(obj)) }
func (s *store) GetByKey(key string) (any, bool, error) { return s.one(s.labeledStore.GetByKey(key)) }
func (s *store) List() []any                            { return s.all(s.labeledStore.List()) }

func (s *store) Index(index string, obj any) ([]any, error) {
	held, err := s.labeledStore.Index(index, obj)
	return s.all(held), err
}

func (s *store) ByIndex(index, value string) ([]any, error) {
	held, err := s.labeledStore.ByIndex(index, value)
	return s.all(held), err
}

func (s *store) AddIndexers(indexers cache.Indexers) error {
	return s.labeledStore.AddIndexers(s.unpackingIndexers(indexers))
}

func (s *store) one(held any, exists bool, err error) (any, bool, error) {
	if h, ok := held.(*handle); ok {
		return s.pool.Get(&h.Value), exists, err
	}
	return held, exists, err
}

// all replaces each handle with its object, in place. The slice must belong to this call.
func (s *store) all(held []any) []any {
	value := func(i int) *object.Value { return valueOf(held[i]) }
	// Only the context could make it fail.
	_ = s.pool.Read(context.Background(), len(held), value, func(i int, obj runtime.Object) { held[i] = obj })
	return held
}

func (s *store) unpackingIndexers(indexers cache.Indexers) cache.Indexers {
	unpacking := cache.Indexers{}
	for name, index := range indexers {
		unpacking[name] = func(held any) ([]string, error) { return index(s.toObject(held)) }
		// Nearly every informer has this index, and a handle knows its namespace.
		if reflect.ValueOf(index).Pointer() == reflect.ValueOf(cache.MetaNamespaceIndexFunc).Pointer() {
			unpacking[name] = index
		}
	}
	return unpacking
}
