package collector

// This file has the histories of views whose functions deal in owners, or that share a source.

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/view"
)

// converting has a function change each served gadget.
func converting(change func(g *gadgets.Gadget, widget *object)) func(*gadgets.Config, *view.Writes, view.API) {
	return func(c *gadgets.Config, _ *view.Writes, _ view.API) {
		c.Convert = func(widget *object) (runtime.Object, error) {
			g, err := gadgets.Convert(widget)
			if err == nil {
				change(g.(*gadgets.Gadget), widget)
			}
			return g, err
		}
	}
}

func controllerOf(owner *object) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())}
}

// makingUp has Convert give the gadget g an owner.
func makingUp(owner *atomic.Pointer[object]) func(*gadgets.Config, *view.Writes, view.API) {
	return converting(func(g *gadgets.Gadget, widget *object) {
		if widget.GetName() == gadgets.Prefix+"g" {
			g.OwnerReferences = controllerOf(owner.Load())
		}
	})
}

func (f fleet) orphanMadeUpOwner(t *testing.T) {
	var owner atomic.Pointer[object]
	w := f.startView(t, setup{Source: sameCluster, adjust: makingUp(&owner)})
	w.create("t", served, nil)
	owner.Store(w.get("t", served))
	w.create("g", source, nil)
	require.Len(t, w.get("g", served).GetOwnerReferences(), 1)
	w.awaitCollectors()
	w.delete("t", served, orphan)
	w.await(state{"g": {}})
	w.edit("g", served, func(g *object) { g.SetLabels(map[string]string{"written": "again"}) })
	require.Empty(t, w.get("g", served).GetOwnerReferences())
}

// In the source's cluster that owner would dangle.
func (f fleet) copyMadeUpOwnerBack(t *testing.T) {
	var owner atomic.Pointer[object]
	w := f.startView(t, setup{Source: otherCluster, adjust: func(c *gadgets.Config, writes *view.Writes, api view.API) {
		makingUp(&owner)(c, writes, api)
		writes.Back = func(g runtime.Object, current *object) (*object, error) {
			next, err := gadgets.Back(g, current)
			owners := g.(*gadgets.Gadget).OwnerReferences
			for i := range owners {
				owners[i].Controller = nil
			}
			next.SetOwnerReferences(owners)
			return next, err
		}
	}})
	w.create("t", served, nil)
	owner.Store(w.get("t", served))
	w.create("g", source, nil)
	w.edit("g", served, func(g *object) { g.SetLabels(map[string]string{"written": "again"}) })
	w.awaitSourcesCollector()
	w.await(state{"t": {}, "g": {}})
}

func (f fleet) deleteObjectOwnedBySource(t *testing.T) {
	ownedBySource := converting(func(g *gadgets.Gadget, widget *object) { g.OwnerReferences = controllerOf(widget) })
	for where, shown := range map[place]int{sameCluster: 1, otherCluster: 0} {
		w := f.startView(t, setup{Source: where, adjust: ownedBySource})
		w.create("g", served, nil)
		w.awaitCollectors()
		require.Len(t, w.get("g", served).GetOwnerReferences(), shown)
		w.delete("g", served, foreground)
		w.await(state{})
	}
}

func (f fleet) updateWithTwoControllers(t *testing.T) {
	var tenant atomic.Pointer[object]
	w := f.startView(t, setup{Source: sameCluster, adjust: func(_ *gadgets.Config, writes *view.Writes, _ view.API) {
		writes.Back = func(g runtime.Object, current *object) (*object, error) {
			next, err := gadgets.Back(g, current)
			if current == nil {
				next.SetOwnerReferences(controllerOf(tenant.Load()))
			}
			return next, err
		}
	}})
	w.create("t-tenant", served, nil)
	w.create("t-operator", served, nil)
	tenant.Store(w.get("t-tenant", served))
	g := rig.Widget("g")
	g.SetGroupVersionKind(viewed.GroupVersion().WithKind("Gadget"))
	g.SetOwnerReferences(controllerOf(w.get("t-operator", served)))
	_, err := w.gadgets[served].Create(t.Context(), g, metav1.CreateOptions{})
	require.NoError(t, err)
	w.edit("g", served, func(g *object) { g.SetLabels(map[string]string{"written": "again"}) })
	w.awaitAnchors()
	w.awaitCollectors()
	w.delete("t-operator", served, foreground)
	w.await(state{"t-tenant": {}, "g": {Owners: []string{"t-tenant"}}})
}

func (f fleet) writeThroughSecondView(t *testing.T) {
	w := f.startView(t, setup{Source: otherCluster})
	w.ownOnBothSides()
	second := gadgets.View(t, "second.example.com", nil, func(c *gadgets.Config, writes *view.Writes) {
		c.Source = view.FromAPI(view.API{Config: f.remote.config, Resource: rig.Widgets, Namespace: w.namespace})
		converting(func(g *gadgets.Gadget, _ *object) { g.Annotations = nil })(c, writes, view.API{})
		writes.Back = func(g runtime.Object, _ *object) (*object, error) { return gadgets.Back(g, nil) }
	})
	client := dynamic.NewForConfigOrDie(gadgets.Serve(t, second).Config).Resource(second.Resource).Namespace(w.namespace)
	_, err := client.Patch(t.Context(), "g", types.MergePatchType, []byte(`{"spec":{"size":2}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	w.delete("t-there", source, background)
	w.await(state{"t-here": {}, "g": {Owners: []string{"t-here"}}})
}

func (f fleet) keepOwnersBelowTwoViews(t *testing.T) {
	w := f.startView(t, setup{Source: otherCluster, adjust: func(c *gadgets.Config, writes *view.Writes, api view.API) {
		inner := gadgets.View(t, "inner.example.com", nil, func(c *gadgets.Config, writes *view.Writes) {
			c.Source, c.Rename = view.FromAPI(api), view.Rename{}
			converting(func(g *gadgets.Gadget, widget *object) { g.Namespace, g.Name = widget.GetNamespace(), widget.GetName() })(c, writes, api)
		})
		c.Source = view.FromAPI(view.API{Config: gadgets.Serve(t, inner).Config, Resource: inner.Resource})
		writes.Back = func(g runtime.Object, current *object) (*object, error) {
			next, err := gadgets.Back(g, current)
			next.Object["spec"] = map[string]any{}
			return next, err
		}
	}})
	w.ownOnBothSides()
	w.delete("t-here", served, background)
	w.await(state{"t-there": {}, "g": {Owners: []string{"t-there"}}})
}
