// Package reconciler is a controller-runtime reconciler on packed informers. Its tests show package freshettest.
package reconciler

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/freshet-io/freshet/informer"
)

// NewGreeting returns an empty object of the kind in crd.yaml.
func NewGreeting() *unstructured.Unstructured {
	greeting := &unstructured.Unstructured{}
	greeting.SetAPIVersion("example.com/v1")
	greeting.SetKind("Greeting")
	return greeting
}

// NewManager returns one whose cache holds its objects packed.
func NewManager(config *rest.Config, opts manager.Options) (manager.Manager, error) {
	opts.Cache.NewInformer = informer.New
	// Without this, controller-runtime reads unstructured objects from the server each time.
	opts.Client.Cache = &client.CacheOptions{Unstructured: true}
	return manager.New(config, opts)
}

// Register adds a controller that greets the name in each greeting's spec, in its status.
func Register(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).For(NewGreeting()).Complete(greeter{mgr.GetClient()})
}

type greeter struct{ client client.Client }

func (g greeter) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	greeting := NewGreeting()
	if err := g.client.Get(ctx, req.NamespacedName, greeting); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	name, _, err := unstructured.NestedString(greeting.Object, "spec", "name")
	if err != nil {
		return reconcile.Result{}, err
	}
	if err := unstructured.SetNestedField(greeting.Object, "Hello, "+name, "status", "message"); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{}, g.client.Status().Update(ctx, greeting)
}
