// Package reconciler is a controller-runtime reconciler on packed informers. Its tests show package freshettest.
package reconciler

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/freshet-io/freshet/controllercache"
)

// NewGreeting returns an empty object of the kind in crd.yaml.
func NewGreeting() *unstructured.Unstructured {
	greeting := &unstructured.Unstructured{}
	greeting.SetAPIVersion("example.com/v1")
	greeting.SetKind("Greeting")
	return greeting
}

// NewManager returns one whose cache holds its objects packed, and indexes them by label. Its metrics include freshet_informer_*.
func NewManager(config *rest.Config, opts manager.Options) (manager.Manager, error) {
	opts.NewCache = controllercache.New
	// Without this, controller-runtime reads unstructured objects from the server each time.
	opts.Client.Cache = &client.CacheOptions{Unstructured: true}
	return manager.New(config, opts)
}

// PartyLabel puts greetings into one party.
const PartyLabel = "example.com/party"

// Register adds a controller that greets the name in each greeting's spec, in its status. It also counts the guests of its party there.
func Register(mgr manager.Manager) error {
	g := greeter{mgr.GetClient()}
	return builder.ControllerManagedBy(mgr).For(NewGreeting()).Watches(NewGreeting(), handler.EnqueueRequestsFromMapFunc(g.tellParty)).Complete(g)
}

type greeter struct{ client client.Client }

// party is a list by label. It needs no field index, and costs what its matches do.
func (g greeter) party(ctx context.Context, guest client.Object) ([]unstructured.Unstructured, error) {
	name, invited := guest.GetLabels()[PartyLabel]
	if !invited {
		return nil, nil
	}
	guests := &unstructured.UnstructuredList{}
	guests.SetGroupVersionKind(NewGreeting().GroupVersionKind())
	err := g.client.List(ctx, guests, client.InNamespace(guest.GetNamespace()), client.MatchingLabels{PartyLabel: name})
	return guests.Items, err
}

// tellParty has the other guests reconciled when one comes or goes.
func (g greeter) tellParty(ctx context.Context, guest client.Object) (requests []reconcile.Request) {
	guests, err := g.party(ctx, guest)
	if err != nil {
		log.FromContext(ctx).Error(err, "Listing a party")
	}
	for _, other := range guests {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&other)})
	}
	return requests
}

func (g greeter) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	greeting := NewGreeting()
	if err := g.client.Get(ctx, req.NamespacedName, greeting); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	name, _, err := unstructured.NestedString(greeting.Object, "spec", "name")
	if err != nil {
		return reconcile.Result{}, err
	}
	guests, err := g.party(ctx, greeting)
	if err != nil {
		return reconcile.Result{}, err
	}
	greeting.Object["status"] = map[string]any{"message": "Hello, " + name, "guests": int64(len(guests))}
	return reconcile.Result{}, g.client.Status().Update(ctx, greeting)
}
