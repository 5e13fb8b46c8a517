package informer

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/kube/generated"
	"github.com/freshet-io/freshet/internal/packed"
)

// Factory is a generated shared informer factory, from client-go or for your own types.
type Factory[NewFunc any] interface {
	InformerFor(example runtime.Object, newFunc NewFunc) cache.SharedIndexInformer
}

// Resource is a factory's accessor for one resource, such as factory.Core().V1().Pods().
type Resource interface {
	Informer() cache.SharedIndexInformer
}

// Register makes the factory use packed informers for the given resources. The informers have the factory's namespace, list
// options, resync periods and transform.
//
//	err := informer.Register(factory, factory.Core().V1().Pods(), factory.Core().V1().Secrets())
//
// Call Register before a resource's Informer or Lister method. It fails if the factory already has an ordinary informer for
// the resource. The factory's Start runs every registered informer, even if nothing reads from it.
func Register[Client any, NewFunc ~func(Client, time.Duration) cache.SharedIndexInformer](factory Factory[NewFunc], resources ...Resource) error {
	for _, resource := range resources {
		packing := &packingFactory[Client, NewFunc]{factory: factory}
		redirected, err := generated.WithFactory(resource, factory, packing)
		if err != nil {
			return fmt.Errorf("registering a packed informer: %w", err)
		}
		redirected.Informer()
		if packing.result == nil || !packed.IsPacked(packing.result) {
			return fmt.Errorf("the factory already has an ordinary informer for %T: call Register before Informer or Lister", packing.example)
		}
	}
	return nil
}

// packingFactory intercepts one call from a generated resource to its factory, and packs the new informer.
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

// InformerName is called only by generated code whose real factory has this method.
func (f *packingFactory[Client, NewFunc]) InformerName() *cache.InformerName {
	return f.factory.(interface{ InformerName() *cache.InformerName }).InformerName()
}

// Start completes the generated interface. A resource never calls it.
func (*packingFactory[Client, NewFunc]) Start(<-chan struct{}) {}
