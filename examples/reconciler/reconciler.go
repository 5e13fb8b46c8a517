package main

// This file is an ordinary reconciler. It imports nothing from Freshet.

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// newGreeting returns an empty object of the kind in crd.yaml.
func newGreeting() *unstructured.Unstructured {
	greeting := &unstructured.Unstructured{}
	greeting.SetAPIVersion("example.com/v1")
	greeting.SetKind("Greeting")
	return greeting
}

// partyLabel names the party that a greeting belongs to.
const partyLabel = "example.com/party"

// addGreeter adds a controller that writes each greeting's status: a message, and the number of guests at its party.
func addGreeter(mgr manager.Manager) error {
	g := greeter{mgr.GetClient()}
	return builder.ControllerManagedBy(mgr).For(newGreeting()).Watches(newGreeting(), handler.EnqueueRequestsFromMapFunc(g.enqueueParty)).Complete(g)
}

type greeter struct{ client client.Client }

// party lists the greetings at the guest's party. Freshet's cache indexes the label automatically.
func (g greeter) party(ctx context.Context, guest client.Object) ([]unstructured.Unstructured, error) {
	name, invited := guest.GetLabels()[partyLabel]
	if !invited {
		return nil, nil
	}
	guests := &unstructured.UnstructuredList{}
	guests.SetGroupVersionKind(newGreeting().GroupVersionKind())
	err := g.client.List(ctx, guests, client.InNamespace(guest.GetNamespace()), client.MatchingLabels{partyLabel: name})
	return guests.Items, err
}

// enqueueParty reconciles the whole party when a guest joins or leaves.
func (g greeter) enqueueParty(ctx context.Context, guest client.Object) (requests []reconcile.Request) {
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
	greeting := newGreeting()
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
