package informer

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/kube/generated"
	"github.com/freshet-io/freshet/internal/packed"
)

// Factory is a generated shared informer factory: client-go's, or one for your own types.
type Factory[NewFunc any] interface {
	InformerFor(example runtime.Object, newFunc NewFunc) cache.SharedIndexInformer
}

// Resource is what a factory has for one resource, such as factory.Core().V1().Pods().
type Resource interface {
	Informer() cache.SharedIndexInformer
}

// Register makes a factory's informers for some resources packed ones. They have
// the factory's namespace, list options, resync periods and transform.
//
//	err := informer.Register(factory, factory.Core().V1().Pods(), factory.Core().V1().Secrets())
//
// It fails if the factory has already made an ordinary informer for one of them.
func Register[Client any, NewFunc ~func(Client, time.Duration) cache.SharedIndexInformer](factory Factory[NewFunc], resources ...Resource) error {
	for _, resource := range resources {
		packing := &packingFactory[Client, NewFunc]{factory: factory}
		redirected, err := generated.WithFactory(resource, factory, packing)
		if err != nil {
			return fmt.Errorf("registering a packed informer: %w", err)
		}
		redirected.Informer()
		if packing.result == nil || !packed.Is(packing.result) {
			return fmt.Errorf("the factory already has an ordinary informer for %T: call Register before Informer or Lister", packing.example)
		}
	}
	return nil
}

// packingFactory stands between a generated resource and its factory, for one call.
type packingFactory[Client any, NewFunc ~func(Client, time.Duration) cache.SharedIndexInformer] struct {
	factory Factory[NewFunc]
	example runtime.Object
	result  cache.SharedIndexInformer
}

func (f *packingFactory[Client, NewFunc]) InformerFor(example runtime.Object, newFunc NewFunc) cache.SharedIndexInformer {
	f.example = example
	f.result = f.factory.InformerFor(example, func(client Client, resync time.Duration) cache.SharedIndexInformer {
		return packed.Pack(newFunc(client, resync), example)
	})
	return f.result
}

// InformerName is asked for only by generated code whose factory has that method.
func (f *packingFactory[Client, NewFunc]) InformerName() *cache.InformerName {
	return f.factory.(interface{ InformerName() *cache.InformerName }).InformerName()
}

// Start completes the generated interface. A resource never calls it.
func (*packingFactory[Client, NewFunc]) Start(<-chan struct{}) {}
