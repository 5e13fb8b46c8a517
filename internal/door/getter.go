package door

import (
	"errors"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
)

// Getter replaces the storage decorators that another getter chooses.
type Getter struct {
	Inner            generic.RESTOptionsGetter
	Cached, Uncached generic.StorageDecorator
}

// GetRESTOptions implements generic.RESTOptionsGetter.
func (g Getter) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	if g.Inner == nil {
		return generic.RESTOptions{}, errors.New("freshet.Wrap was given no getter: call it after the etcd options are applied")
	}
	opts, err := g.Inner.GetRESTOptions(resource, example)
	if err != nil {
		return opts, err
	}
	// The watch cache flags leave no other trace than the choice of function.
	code := func(d generic.StorageDecorator) uintptr { return reflect.ValueOf(d).Pointer() }
	switch code(opts.Decorator) {
	case code(generic.UndecoratedStorage), code(g.Uncached):
		opts.Decorator = g.Uncached
	default:
		opts.Decorator = g.Cached
	}
	return opts, nil
}
