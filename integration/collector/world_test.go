package collector

// This file has what can be done to a resource of gadgets, and to the objects around it.

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// side is where a gadget is reached, or where a thing lives. To a stored gadget, both are one.
type side int

const (
	served side = iota
	source
)

func (s side) String() string { return [...]string{"served", "source"}[s] }

// An object's name tells what it is. Things are widgets outside the view.
const (
	gadgetPrefix = "g"
	thingPrefix  = "t"
	markerPrefix = "marker-"
)

func isGadget(name string) bool { return strings.HasPrefix(name, gadgetPrefix) }

const (
	// finalizer is a user's.
	finalizer        = "example.com/wait"
	ownersAnnotation = "view.example.com.owners.freshet.io/gadgets"
)

// world is a resource of gadgets with its things and its collectors, each by side. One goroutine uses it.
type world struct {
	t          *testing.T
	resource   schema.GroupVersionResource
	namespace  string
	front      *aggregator
	gadgets    [2]dynamic.ResourceInterface
	things     [2]dynamic.ResourceInterface
	collectors [2]*collector
	// serve starts a server of the gadgets, in place of the last.
	serve   func() backend
	markers int
}

func (w *world) start() {
	w.restartServer()
	// Servers that start later stop earlier, so a collector may outlive its server for a moment.
	w.t.Cleanup(w.stopCollectors)
	w.startCollectors()
}

func (w *world) restartServer() { w.front.replace(w.serve) }

func (w *world) breakWatches() { w.front.replace(func() backend { return w.front.server }) }

func (w *world) startCollectors() { w.startThese(w.collectors[:]...) }

func (w *world) startThese(collectors ...*collector) {
	for _, c := range collectors {
		c.start()
	}
	w.awaitCollectors()
	for _, c := range collectors {
		c.mayWork.Store(true)
	}
}

func (w *world) stopCollectors() {
	for _, c := range w.collectors {
		c.stop()
	}
}

// locate returns an object's client, and its name there.
func (w *world) locate(name string, at side) (dynamic.ResourceInterface, string) {
	switch {
	case !isGadget(name):
		return w.things[at], name
	case at == source && w.resource == viewed:
		return w.gadgets[source], gadgets.Prefix + name
	}
	return w.gadgets[at], name
}

// get returns nil if there is no such object.
func (w *world) get(name string, at side) *object {
	client, name := w.locate(name, at)
	obj, err := client.Get(w.t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	require.NoError(w.t, err)
	return obj
}

// link is an owner reference, to an object on its dependent's side.
type link struct {
	Owner  string
	Blocks bool
}

func (w *world) references(links []link, at side) (references []metav1.OwnerReference) {
	for _, l := range links {
		owner := w.get(l.Owner, at)
		require.NotNil(w.t, owner, "%s is lost", l.Owner)
		references = append(references, metav1.OwnerReference{
			APIVersion: owner.GetAPIVersion(), Kind: owner.GetKind(), Name: owner.GetName(), UID: owner.GetUID(), BlockOwnerDeletion: new(l.Blocks),
		})
	}
	return references
}

func (w *world) create(name string, at side, finalizers []string, owners ...link) {
	client, there := w.locate(name, at)
	obj := rig.Widget(there)
	if isGadget(name) && there == name {
		obj.SetGroupVersionKind(w.resource.GroupVersion().WithKind("Gadget"))
	}
	obj.SetFinalizers(finalizers)
	obj.SetOwnerReferences(w.references(owners, at))
	_, err := client.Create(w.t.Context(), obj, metav1.CreateOptions{})
	require.NoError(w.t, err)
}

// edit reads and updates an object, as a controller does, unless that is gone.
func (w *world) edit(name string, at side, change func(*object)) {
	client, there := w.locate(name, at)
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		obj, err := client.Get(w.t.Context(), there, metav1.GetOptions{})
		if err != nil {
			return err
		}
		change(obj)
		_, err = client.Update(w.t.Context(), obj, metav1.UpdateOptions{})
		return err
	})
	if !apierrors.IsNotFound(err) {
		require.NoError(w.t, err)
	}
}

func (w *world) adopt(name string, at side, owner link) {
	added := w.references([]link{owner}, at)
	w.edit(name, at, func(obj *object) { obj.SetOwnerReferences(append(obj.GetOwnerReferences(), added...)) })
}

func (w *world) finalize(name string, at side) {
	w.edit(name, at, func(obj *object) {
		obj.SetFinalizers(slices.DeleteFunc(obj.GetFinalizers(), func(f string) bool { return f == finalizer }))
	})
}

func (w *world) delete(name string, at side, policy metav1.DeletionPropagation) {
	client, name := w.locate(name, at)
	require.NoError(w.t, client.Delete(w.t.Context(), name, metav1.DeleteOptions{PropagationPolicy: &policy}))
}

func (w *world) deleteWithoutPolicy(name string, at side) {
	client, name := w.locate(name, at)
	require.NoError(w.t, client.Delete(w.t.Context(), name, metav1.DeleteOptions{}))
}

// patchSource does nothing to a gadget that is gone.
func (w *world) patchSource(name, patch string) {
	client, name := w.locate(name, source)
	_, err := client.Patch(w.t.Context(), name, types.MergePatchType, json.RawMessage(patch), metav1.PatchOptions{})
	if !apierrors.IsNotFound(err) {
		require.NoError(w.t, err)
	}
}

// spoil makes a gadget's conversion fail. A stored one has none, and so takes no harm.
func (w *world) spoil(name string) { w.patchSource(name, `{"spec":{"color":"poison"}}`) }
func (w *world) mend(name string)  { w.patchSource(name, `{"spec":{"color":"red"}}`) }
func (w *world) hide(name string)  { w.patchSource(name, `{"metadata":{"labels":{"hidden":"yes"}}}`) }

// awaitCollectors returns once they have seen each earlier write. Until then even stored objects race with them.
func (w *world) awaitCollectors() {
	w.t.Helper()
	w.markers++
	gadget, thing := fmt.Sprint(gadgetPrefix, markerPrefix, w.markers), fmt.Sprint(thingPrefix, markerPrefix, w.markers)
	w.create(gadget, source, nil)
	w.create(thing, served, nil)
	if w.collectors[source].running != nil {
		w.awaitSeen(gadget, source)
	}
	w.awaitSeen(gadget, served)
	w.awaitSeen(thing, served)
}

func (w *world) awaitSeen(name string, at side) {
	w.t.Helper()
	uid := w.get(name, at).GetUID()
	fixture.Eventually(w.t, fmt.Sprint("the collector has seen the ", at, " ", name), func() bool { return w.collectors[at].running.GraphHasUID(uid) })
}

func (w *world) awaitGone(name string, at side) {
	w.t.Helper()
	fixture.Eventually(w.t, fmt.Sprint("the ", at, " ", name, " is gone"), func() bool { return w.get(name, at) == nil })
}

// awaitSourcesCollector lets that get ahead, if it is running.
func (w *world) awaitSourcesCollector() {
	if w.collectors[source].running != nil {
		w.markers++
		marker := fmt.Sprint(thingPrefix, markerPrefix, w.markers)
		w.create(marker, source, nil)
		w.delete(marker, source, orphan)
		w.awaitGone(marker, source)
	}
}

// awaitAnchors waits until each source refers to itself if it has owners on both sides, and only then.
func (w *world) awaitAnchors() {
	fixture.Eventually(w.t, "the sources' references to themselves are right", func() bool {
		list, err := w.gadgets[source].List(w.t.Context(), metav1.ListOptions{})
		require.NoError(w.t, err)
		return !slices.ContainsFunc(list.Items, func(obj object) bool {
			all := obj.GetOwnerReferences()
			others := slices.DeleteFunc(obj.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.UID == obj.GetUID() })
			return len(others) < len(all) != (len(others) > 0 && obj.GetAnnotations()[ownersAnnotation] != "")
		})
	})
}

func isHold(finalizer string) bool { return strings.Contains(finalizer, ".freshet.io/") }

func (w *world) awaitNoHold(name string) {
	fixture.Eventually(w.t, name+" has no finalizer of the view's", func() bool {
		obj := w.get(name, source)
		return obj == nil || !slices.ContainsFunc(obj.GetFinalizers(), isHold)
	})
}
