//go:build kube

package kube

// This file has views beside Kubernetes' own controllers.

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

var (
	control      = subject{name: "a CRD", served: rig.Widgets, source: rig.Widgets, kind: "Widget"}
	applications = subject{
		name: "the example", kind: "Application", prefix: "app-", tenant: "red", spec: map[string]any{"chart": "nginx"},
		served: schema.GroupVersionResource{Group: "apps.example.com", Version: "v1", Resource: "applications"},
		source: schema.GroupVersionResource{Group: "helm.example.com", Version: "v1", Resource: "helmreleases"},
	}
)

type adjust = func(*gadgets.Config, *view.Writes)

// serveGadgets starts a view of a cluster's widgets, whose names start with its own.
func serveGadgets(t *testing.T, name string, source *cluster, change adjust) (subject, gadgets.Server) {
	group := gadgets.View(t, name+".example.com", source.Config, func(c *gadgets.Config, w *view.Writes) {
		c.Rename.Name = view.Prefix(name + "-")
		change(c, w)
	})
	return subject{name: name, served: group.Resource, source: rig.Widgets, kind: "Gadget", prefix: name + "-"}, gadgets.Serve(t, group)
}

func (c *cluster) aggregate(t *testing.T, s subject, server gadgets.Server) *service {
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(server.Config.CAData)
	return c.expose(t, s.served.Group, "default", s.name, trusted, server.URL)
}

// carryEverything copies the whole metadata, both ways.
func carryEverything(c *gadgets.Config, w *view.Writes) {
	c.Convert = func(widget *object) (runtime.Object, error) {
		served, _ := gadgets.Convert(widget)
		return served, runtime.DefaultUnstructuredConverter.FromUnstructured(widget.Object["metadata"].(map[string]any), &served.(*gadgets.Gadget).ObjectMeta)
	}
	w.Back = func(served runtime.Object, widget *object) (_ *object, err error) {
		widget, _ = gadgets.Back(served, widget)
		widget.Object["metadata"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&served.(*gadgets.Gadget).ObjectMeta)
		return widget, err
	}
}

// hideEverything makes a UID up, and shows only the finalizers of one domain.
func hideEverything(c *gadgets.Config, _ *view.Writes) {
	c.Convert = func(widget *object) (runtime.Object, error) {
		served, err := gadgets.Convert(widget)
		g := served.(*gadgets.Gadget)
		g.UID, g.Finalizers = "own-"+widget.GetUID(), []string{}
		for _, name := range widget.GetFinalizers() {
			if strings.HasPrefix(name, "example.com/") {
				g.Finalizers = append(g.Finalizers, name)
			}
		}
		return served, err
	}
}

func hideOwners(c *gadgets.Config, _ *view.Writes) {
	c.Convert = func(widget *object) (runtime.Object, error) {
		served, err := gadgets.Convert(widget)
		served.(*gadgets.Gadget).OwnerReferences = []metav1.OwnerReference{}
		return served, err
	}
}

func unchanged(*gadgets.Config, *view.Writes) {}

// thingsCRD takes a group and a version.
const thingsCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {plural: things, kind: Thing}
  versions: [{name: %[2]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]`

func TestViewsInACluster(t *testing.T) {
	c, other := startCluster(t), startCluster(t)
	c.deployApplications(t)
	add := func(name string, source *cluster, change adjust) subject {
		s, server := serveGadgets(t, name, source, change)
		c.aggregate(t, s, server)
		return s
	}
	// These run in no pod, so they must be told which cluster is theirs.
	addOwn := func(name string, change adjust) subject {
		return add(name, c, func(config *gadgets.Config, w *view.Writes) {
			config.Source = view.FromAPI(view.API{Config: c.Config, Resource: rig.Widgets, SameCluster: true})
			change(config, w)
		})
	}
	subjects := []subject{control, applications, addOwn("carried", carryEverything), addOwn("hidden", hideEverything)}
	ownerless := addOwn("ownerless", hideOwners)
	spoiled := addOwn("spoiled", unchanged)
	remote := add("remote", other, unchanged)
	other.apply(t, fmt.Sprintf(thingsCRD, "remote.example.com", "v1"))
	// It has the sources of the next view, under the same plural.
	addOwn("second", func(c *gadgets.Config, _ *view.Writes) { c.Rename.Name = view.Prefix("moved-he") })
	moved := add("moved", c, func(c *gadgets.Config, _ *view.Writes) { c.Rename.Namespace = view.Prefix("behind-") })
	c.startControllers(t)
	other.startControllers(t)

	for _, s := range subjects {
		t.Run(s.name, func(t *testing.T) {
			for name, run := range map[string]func(trial){
				"live owners":         trial.keepDependentsOfLiveOwners,
				"owned sources":       trial.collectOwnedSources,
				"metadata of creates": trial.createWithMetadata,
				"a namespace":         trial.deleteNamespace,
			} {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					run(c.try(t, s))
				})
			}
			for _, policy := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan} {
				for _, side := range []string{"served", "source"} {
					t.Run(fmt.Sprint(policy, " delete of the ", side), func(t *testing.T) {
						t.Parallel()
						c.try(t, s).deleteWithDependents(policy, side)
					})
				}
			}
		})
	}
	t.Run("leaving the view", func(t *testing.T) { c.try(t, applications).leaveTheView() })
	t.Run("tenants", func(t *testing.T) { c.try(t, applications).hideFromOtherTenants() })
	t.Run("a joined status", func(t *testing.T) { c.try(t, applications).joinAStatus() })
	t.Run("access from role bindings", func(t *testing.T) { c.try(t, applications).followRoleBindings() })
	t.Run("a source in another cluster", func(t *testing.T) {
		tr := c.try(t, remote)
		tr.keepOwnersApart(other, tr.namespace)
	})
	t.Run("a source in another namespace", func(t *testing.T) {
		tr := c.try(t, moved)
		tr.keepOwnersApart(c, "behind-"+tr.namespace)
	})
	t.Run("owners that Convert hides", func(t *testing.T) { c.try(t, ownerless).removeHiddenOwner() })
	t.Run("a bad object", func(t *testing.T) { c.try(t, spoiled).collectBesideABadObject() })
	t.Run("narrow roles", c.readWithNarrowRoles)
}

func (tr trial) keepDependentsOfLiveOwners() {
	served, _ := tr.create(metav1.ObjectMeta{Name: "a"})
	// The second reference makes the collector judge each dependent: it drops that, or deletes the dependent.
	tr.addDependents("served", 10, referenceTo(served), nobody)
	require.Equal(tr.t, 10, tr.awaitOwners(1))
}

func (tr trial) collectOwnedSources() {
	owner := tr.newOwner()
	patch, err := json.Marshal(map[string]any{"metadata": metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{owner}}})
	require.NoError(tr.t, err)
	var all []*object
	for i := range 10 {
		served, source := tr.create(metav1.ObjectMeta{Name: fmt.Sprint("n", i)})
		_, err := tr.behind.Patch(tr.t.Context(), source.GetName(), types.MergePatchType, patch, metav1.PatchOptions{})
		require.NoError(tr.t, err)
		all = append(all, served)
	}
	shown, err := tr.objects.Get(tr.t.Context(), "n0", metav1.GetOptions{})
	require.NoError(tr.t, err)
	require.Equal(tr.t, []metav1.OwnerReference{owner}, shown.GetOwnerReferences())
	require.NoError(tr.t, tr.maps.Delete(tr.t.Context(), owner.Name, metav1.DeleteOptions{}))
	for _, served := range all {
		tr.awaitGone(served)
	}
}

func (tr trial) createWithMetadata() {
	t := tr.t
	asked := metav1.ObjectMeta{GenerateName: "made-", Finalizers: []string{"example.com/wait"}, OwnerReferences: []metav1.OwnerReference{tr.newOwner()}}
	served, source := tr.create(asked)
	for prefix, obj := range map[string]*object{"": served, tr.prefix: source} {
		require.Equal(t, []any{prefix + "made-", asked.Finalizers, asked.OwnerReferences}, []any{obj.GetGenerateName(), obj.GetFinalizers(), obj.GetOwnerReferences()})
	}
	require.NoError(t, tr.maps.Delete(t.Context(), asked.OwnerReferences[0].Name, metav1.DeleteOptions{}))
	fixture.Eventually(t, "it is being deleted", func() bool {
		now, err := tr.objects.Get(t.Context(), served.GetName(), metav1.GetOptions{})
		require.NoError(t, err)
		return now.GetDeletionTimestamp() != nil
	})
	_, err := tr.objects.Patch(t.Context(), served.GetName(), types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	tr.awaitGone(served)

	// An owner that orphans its dependents leaves the object, without the reference.
	owner := tr.newOwner()
	tr.create(metav1.ObjectMeta{Name: "kept", OwnerReferences: []metav1.OwnerReference{owner}})
	time.Sleep(time.Second) // As for any resource, the collector must have seen the reference.
	require.NoError(t, tr.maps.Delete(t.Context(), owner.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	fixture.Eventually(t, "it is orphaned", func() bool {
		now, err := tr.objects.Get(t.Context(), "kept", metav1.GetOptions{})
		require.NoError(t, err)
		return len(now.GetOwnerReferences()) == 0
	})
}

func (tr trial) deleteNamespace() {
	t, namespaces := tr.t, tr.cluster.core.CoreV1().Namespaces()
	served, _ := tr.create(metav1.ObjectMeta{Name: "a"})
	tr.addDependents("served", 3, referenceTo(served))
	require.NoError(t, namespaces.Delete(t.Context(), tr.namespace, metav1.DeleteOptions{}))
	late := &object{Object: map[string]any{"spec": tr.spec, "metadata": map[string]any{"generateName": "late-"}}}
	late.SetGroupVersionKind(served.GroupVersionKind())
	fixture.Eventually(t, "a create is refused with its cause", func() bool {
		_, err := tr.objects.Create(t.Context(), late, metav1.CreateOptions{})
		return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
	})
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		left, err := namespaces.Get(t.Context(), tr.namespace, metav1.GetOptions{})
		assert.True(c, apierrors.IsNotFound(err), "%v: %v", err, left.Status.Conditions)
	}, fixture.Timeout, 100*time.Millisecond)
	tr.awaitGone(served)
}

func (tr trial) deleteWithDependents(policy metav1.DeletionPropagation, side string) {
	t := tr.t
	served, source := tr.create(metav1.ObjectMeta{Name: "a"})
	tr.addDependents("served", 100, referenceTo(served))
	tr.addDependents("source", 100, referenceTo(source))
	// A deletion at the source waits only for the source's dependents.
	blockers := map[string][]string{"served": {"source-0", "served-0"}, "source": {"source-0"}}[side]
	if policy != metav1.DeletePropagationForeground {
		blockers = nil
	}
	for _, name := range blockers {
		tr.setFinalizers(name, `["example.com/wait"]`)
	}
	tr.cluster.awaitCollector(t, tr.namespace)

	client, name := tr.objects, served.GetName()
	if side == "source" {
		client, name = tr.behind, source.GetName()
	}
	require.NoError(t, client.Delete(t.Context(), name, metav1.DeleteOptions{PropagationPolicy: &policy}))
	for i, blocker := range blockers {
		tr.awaitDependents("", len(blockers)-i)
		tr.cluster.awaitCollector(t, tr.namespace)
		waiting, err := tr.objects.Get(t.Context(), served.GetName(), metav1.GetOptions{})
		require.NoError(t, err, "it has not waited for %s", blocker)
		require.Equal(t, []string{metav1.FinalizerDeleteDependents}, waiting.GetFinalizers())
		tr.setFinalizers(blocker, "null")
	}
	tr.awaitGone(served)
	if policy == metav1.DeletePropagationOrphan {
		require.Equal(t, 200, tr.awaitOwners(0))
	} else {
		tr.awaitDependents("", 0)
	}
}

func (tr trial) leaveTheView() {
	served, source := tr.create(metav1.ObjectMeta{Name: "a"})
	tr.addDependents("served", 10, referenceTo(served))
	tr.addDependents("source", 10, referenceTo(source))
	tr.cluster.awaitCollector(tr.t, tr.namespace)
	_, err := tr.behind.Patch(tr.t.Context(), source.GetName(), types.MergePatchType, []byte(`{"metadata":{"labels":null}}`), metav1.PatchOptions{})
	require.NoError(tr.t, err)
	tr.awaitDependents("served", 0)
	require.Len(tr.t, tr.dependents("source"), 10)
	require.NoError(tr.t, tr.behind.Delete(tr.t.Context(), source.GetName(), metav1.DeleteOptions{}))
	tr.awaitDependents("source", 0)
}

func (tr trial) removeHiddenOwner() {
	t, owner := tr.t, tr.newOwner()
	owned := []metav1.OwnerReference{owner}
	kept, _ := tr.create(metav1.ObjectMeta{Name: "kept", OwnerReferences: owned})
	require.Equal(t, owned, kept.GetOwnerReferences())
	_, err := tr.objects.Patch(t.Context(), "kept", types.MergePatchType, []byte(`{"metadata":{"ownerReferences":null}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	collected, _ := tr.create(metav1.ObjectMeta{Name: "collected", OwnerReferences: owned})
	require.NoError(t, tr.maps.Delete(t.Context(), owner.Name, metav1.DeleteOptions{}))
	tr.awaitGone(collected)
	tr.cluster.awaitCollector(t, tr.namespace)
	require.True(t, tr.exists(tr.objects, "kept"))
}

func (tr trial) collectBesideABadObject() {
	t := tr.t
	bad, _ := tr.create(metav1.ObjectMeta{Name: "bad"})
	tr.addDependents("bad", 3, referenceTo(bad))
	_, err := tr.behind.Patch(t.Context(), tr.prefix+"bad", types.MergePatchType, []byte(`{"spec":{"color":"poison"}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	_, err = tr.objects.List(t.Context(), metav1.ListOptions{})
	require.True(t, apierrors.IsInternalError(err), "%v", err)

	tr.deleteWithDependentsBeside(3)
	require.NoError(t, tr.objects.Delete(t.Context(), "bad", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	tr.awaitGone(bad)
	tr.awaitDependents("bad", 0)
}

// deleteWithDependentsBeside leaves so many other dependents alone.
func (tr trial) deleteWithDependentsBeside(others int) {
	served, _ := tr.create(metav1.ObjectMeta{Name: "a"})
	tr.addDependents("served", 3, referenceTo(served))
	tr.cluster.awaitCollector(tr.t, tr.namespace)
	require.NoError(tr.t, tr.objects.Delete(tr.t.Context(), "a", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	tr.awaitGone(served)
	tr.awaitDependents("served", 0)
	require.Len(tr.t, tr.dependents(""), others)
}

func (tr trial) hideFromOtherTenants() {
	served, _ := tr.create(metav1.ObjectMeta{Name: "a"})
	get := func(user string) (*object, error) {
		return dynamic.NewForConfigOrDie(tr.cluster.as(user)).Resource(tr.served).Namespace(tr.namespace).Get(tr.t.Context(), "a", metav1.GetOptions{})
	}
	for range 4 { // The replicas take turns.
		again, err := get("red")
		require.NoError(tr.t, err)
		require.Equal(tr.t, served.GetUID(), again.GetUID())
	}
	_, err := get("blue")
	require.True(tr.t, apierrors.IsNotFound(err), "%v", err)
	_, err = get("stranger")
	require.True(tr.t, apierrors.IsForbidden(err), "%v", err)
}

// keepOwnersApart has a source where the served object's owners mean nothing, and the other way round.
func (tr trial) keepOwnersApart(at *cluster, namespace string) {
	t := tr.t
	at.newNamespace(t, namespace)
	tr.behind = at.Client.Resource(tr.source).Namespace(namespace)
	there := tr
	there.maps = at.core.CoreV1().ConfigMaps(namespace)

	ours, theirs := tr.newOwner(), there.newOwner()
	ownedHere, _ := tr.create(metav1.ObjectMeta{Name: "here", OwnerReferences: []metav1.OwnerReference{ours}})
	require.Equal(t, []metav1.OwnerReference{ours}, ownedHere.GetOwnerReferences())
	source := rig.Widget(tr.prefix + "there")
	source.SetOwnerReferences([]metav1.OwnerReference{theirs})
	_, err := tr.behind.Create(t.Context(), source, metav1.CreateOptions{})
	require.NoError(t, err)
	time.Sleep(2 * time.Second) // Both collectors would have acted by then.
	require.True(t, tr.exists(tr.objects, "here"))
	ownedThere, err := tr.objects.Get(t.Context(), "there", metav1.GetOptions{})
	require.NoError(t, err)

	require.NoError(t, tr.maps.Delete(t.Context(), ours.Name, metav1.DeleteOptions{}))
	tr.awaitGone(ownedHere)
	require.NoError(t, there.maps.Delete(t.Context(), theirs.Name, metav1.DeleteOptions{}))
	tr.awaitGone(ownedThere)

	served, _ := tr.create(metav1.ObjectMeta{Name: "orphaning"})
	tr.addDependents("served", 100, referenceTo(served))
	tr.cluster.awaitCollector(t, tr.namespace)
	require.NoError(t, tr.objects.Delete(t.Context(), "orphaning", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}))
	tr.awaitGone(served)
	require.Equal(t, 100, tr.awaitOwners(0))
}

func (c *cluster) readWithNarrowRoles(t *testing.T) {
	tr := c.try(t, control)
	tr.create(metav1.ObjectMeta{Name: "v-a"})
	for user, role := range map[string]struct{ rule, fieldSelector string }{
		"without-get": {"--verb=list,watch", ""},
		"one-name":    {"--verb=list,watch,get --resource-name=v-a", "metadata.name=v-a"},
	} {
		c.RunKubectl(t, append([]string{"create", "role", user, "--namespace", tr.namespace, "--resource=widgets"}, strings.Fields(role.rule)...)...)
		c.RunKubectl(t, "create", "rolebinding", user, "--namespace", tr.namespace, "--role", user, "--user", user)
		group := gadgets.View(t, user+".example.com", nil, func(config *gadgets.Config, _ *view.Writes) {
			config.Source = view.FromAPI(view.API{Config: c.as(user), Resource: rig.Widgets, Namespace: tr.namespace, FieldSelector: role.fieldSelector})
		})
		client := dynamic.NewForConfigOrDie(gadgets.Serve(t, group).Config).Resource(group.Resource).Namespace(tr.namespace)
		require.True(t, tr.exists(client, "a"))
		require.False(t, tr.exists(client, "b"))
		list, err := client.List(t.Context(), metav1.ListOptions{Limit: 5})
		require.NoError(t, err)
		require.Len(t, list.Items, 1)
	}
}
