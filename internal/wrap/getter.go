package wrap

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/kube"
)

var errWrappedTwice = errors.New("a getter has both freshet's ApplyTo and a Wrap or another ApplyTo, so the flags would not hold: keep one ApplyTo")

// Getter wraps another getter, and replaces upstream's storage decorators with Freshet's.
type Getter struct {
	Inner            generic.RESTOptionsGetter
	Cached, Uncached generic.StorageDecorator
	// Shadowed puts a shadow beside what upstream's decorator builds.
	Shadowed func(upstream generic.StorageDecorator) generic.StorageDecorator
	// HasOptions says that Cached differs from the default.
	HasOptions bool
	// modes is nil unless flags choose the modes.
	modes *modes
}

// GetRESTOptions implements generic.RESTOptionsGetter.
func (g Getter) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	if g.Inner == nil {
		return generic.RESTOptions{}, errors.New("freshet.Wrap was given no getter: call it after the etcd options are applied")
	}
	if inner, ok := g.Inner.(Getter); ok && inner.modes != nil {
		return generic.RESTOptions{}, errWrappedTwice
	}
	opts, err := g.Inner.GetRESTOptions(resource, example)
	if err != nil {
		return opts, err
	}
	mode := g.modes.of(resource)
	// Upstream's watch cache flags show here only in which decorator was chosen.
	switch chosen, name := kube.Locate(opts.Decorator); chosen {
	case kube.Place{}, placeOf(registry.StorageWithCacher()):
		if mode == On {
			opts.Decorator = g.Cached
		} else if mode == Shadow && opts.Decorator != nil {
			opts.Decorator = g.Shadowed(opts.Decorator)
		}
	case placeOf(generic.UndecoratedStorage):
		if mode == On {
			opts.Decorator = g.Uncached
		}
	case placeOf(g.Uncached):
		if mode != On {
			return opts, errWrappedTwice
		}
	case placeOf(g.Cached):
		if g.HasOptions {
			return opts, fmt.Errorf("%s is on Freshet already, so the options of a second freshet.Wrap, or the flags, would be lost: keep only the one with options", resource)
		}
	default:
		klog.InfoS("A resource keeps the storage decorator that its getter chose. It is on Freshet only if that calls freshet.Decorator",
			"resource", resource, "decorator", name)
	}
	return opts, nil
}

func placeOf(decorator generic.StorageDecorator) kube.Place {
	place, _ := kube.Locate(decorator)
	return place
}
