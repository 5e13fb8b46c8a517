package collector

// This file has single histories, in each of which a view could lose an object or never end a deletion.

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

func TestCases(t *testing.T) {
	f := startFleet(t)
	runAll(t, map[string]func(*testing.T){
		"an owner in another cluster":                     f.keepObjectWithRemoteOwner,
		"a bad object with a made-up UID":                 f.keepDependentsOfBadObject,
		"an object that needs its dependent":              f.deleteObjectThatNeedsItsDependent,
		"a dependent with a second owner abroad":          f.deleteOwnerOfSharedDependent,
		"a view in no cluster":                            f.deleteWithoutCollector,
		"a view that declares so":                         f.orphanWithoutCollector,
		"what the last release has written":               f.collectReleased,
		"a client's own reference to its object":          f.keepOwnSelfReference,
		"a restored source":                               f.restoreSource,
		"an abandoned deletion":                           f.abandonDeletion,
		"an owner that Convert makes up":                  f.orphanMadeUpOwner,
		"one that Back then copies":                       f.copyMadeUpOwnerBack,
		"the source as an owner":                          f.deleteObjectOwnedBySource,
		"a controller from Back and one from the client":  f.updateWithTwoControllers,
		"a second view of the source":                     f.writeThroughSecondView,
		"an orphaning that a joined view's event trails":  f.orphanNewJoinedDependent,
		"an orphaning before a joined view's first event": f.orphanNewJoinedOwner,
		"a view of a view":                                f.keepOwnersBelowTwoViews,
	})
}

func runAll(t *testing.T, cases map[string]func(*testing.T)) {
	for name, run := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t)
		})
	}
}

// judge has the collector look at an object again: it drops a dangling reference if another owner lives, and else deletes the object.
func (w *world) judge(name string, at side) {
	nobody := metav1.OwnerReference{APIVersion: rig.Widgets.GroupVersion().String(), Kind: "Widget", Name: "nobody", UID: "nobody"}
	w.edit(name, at, func(obj *object) { obj.SetOwnerReferences(append(obj.GetOwnerReferences(), nobody)) })
}

func (f fleet) keepObjectWithRemoteOwner(t *testing.T) {
	w := f.startView(t, setup{Source: otherCluster, Collector: stranger, CopiesOwners: true})
	w.create("t-owner", source, nil)
	w.create("g", source, nil, link{Owner: "t-owner"})
	w.awaitCollectors()
	w.await(state{"t-owner": {}, "g": {Owners: []string{"t-owner"}}})
	require.Empty(t, w.get("g", served).GetOwnerReferences())
	w.judge("g", served)
	w.awaitCollectors()
	w.await(state{"t-owner": {}, "g": {Owners: []string{"t-owner"}}})
	w.delete("t-owner", source, background)
	w.await(state{})
}

func (f fleet) orphanNewJoinedDependent(t *testing.T) {
	for _, where := range []place{sameCluster, otherCluster} {
		w := f.startView(t, setup{Source: where, Joined: true})
		w.create("t-owner", served, nil)
		w.awaitCollectors()
		w.create("g", served, nil, link{Owner: "t-owner"})
		// A stored dependent, too, must have reached the collector. That takes a moment, and no proof.
		if where == sameCluster {
			w.awaitSeen("g", source)
		} else {
			time.Sleep(300 * time.Millisecond)
		}
		w.delete("t-owner", served, orphan)
		w.awaitGone("t-owner", served)
		w.awaitCollectors()
		w.await(state{"g": {}})
	}
}

func (f fleet) orphanNewJoinedOwner(t *testing.T) {
	w := f.startView(t, setup{Source: sameCluster, Joined: true})
	w.create("g", served, nil)
	w.create("t", served, nil, link{Owner: "g"})
	w.awaitSeen("t", served)
	w.delete("g", source, orphan)
	w.awaitGone("g", source)
	w.await(state{"t": {}})
	w.awaitCollectors()
	w.await(state{"t": {}})
}

func (f fleet) keepDependentsOfBadObject(t *testing.T) {
	for _, declares := range []bool{false, true} {
		w := f.startView(t, setup{Source: sameCluster, MakesUIDs: true, DeclaresUIDs: declares})
		w.create("g", served, nil)
		w.create("t", served, nil, link{Owner: "g"})
		w.spoil("g")
		w.stopCollectors()
		w.startCollectors()
		w.create("t-garbage", served, nil)
		w.judge("t-garbage", served)
		w.judge("t", served)
		w.awaitGone("t-garbage", served)
		w.awaitCollectors()
		w.mend("g")
		w.await(state{"g": {}, "t": {Owners: []string{"g"}}})
	}
}

func (f fleet) deleteObjectThatNeedsItsDependent(t *testing.T) {
	needThing := func(c *gadgets.Config, _ *view.Writes, api view.API) {
		things := view.Share(schema.GroupResource{Resource: fixture.Unique(t)}, view.FromAPI(api))
		c.Convert, c.Joins = nil, []view.Join{things}
		c.ConvertJoined = func(lookup *view.Lookup, widget *object) (runtime.Object, error) {
			if _, found := things.Get(lookup, widget.GetNamespace(), "t"); !found && !strings.Contains(widget.GetName(), markerPrefix) {
				return nil, nil
			}
			return gadgets.Convert(widget)
		}
	}
	w := f.startView(t, setup{Source: sameCluster, adjust: needThing})
	w.create("t", served, nil)
	w.create("g", served, nil)
	w.adopt("t", served, link{Owner: "g", Blocks: true})
	w.awaitCollectors()
	w.delete("g", served, foreground)
	w.await(state{})
}

func (f fleet) deleteOwnerOfSharedDependent(t *testing.T) {
	w := f.startView(t, setup{Source: otherCluster})
	w.ownOnBothSides()
	w.delete("t-here", served, foreground)
	w.await(state{"t-there": {}, "g": {Owners: []string{"t-there"}}})
}

func (f fleet) deleteWithoutCollector(t *testing.T) {
	w := f.startView(t, setup{Source: otherCluster})
	w.create("g", served, nil)
	w.create("t", source, nil, link{Owner: "g", Blocks: true})
	w.awaitCollectors()
	w.collectors[served].stop()
	w.delete("g", served, foreground)
	w.await(state{})
}

func (f fleet) orphanWithoutCollector(t *testing.T) {
	declare := func(_ *gadgets.Config, writes *view.Writes, _ view.API) { writes.Collectors = view.NoneAtView }
	w := f.startView(t, setup{Source: otherCluster, adjust: declare})
	w.create("g", served, nil)
	w.create("t", source, nil, link{Owner: "g"})
	w.awaitCollectors()
	w.collectors[served].stop()
	w.delete("g", served, orphan)
	w.await(state{"t": {}})
}

func (f fleet) keepOwnSelfReference(t *testing.T) {
	w := f.startView(t, setup{Source: sameCluster})
	w.create("t", served, nil)
	w.create("g", served, nil, link{Owner: "t"})
	w.adopt("g", served, link{Owner: "g"})
	w.awaitCollectors()
	w.delete("t", served, background)
	w.await(state{"g": {}})
}

// ownOnBothSides gives the gadget g the owners t-here and t-there.
func (w *world) ownOnBothSides() {
	w.create("t-here", served, nil)
	w.create("t-there", source, nil)
	w.create("g", source, nil, link{Owner: "t-there", Blocks: true})
	w.adopt("g", served, link{Owner: "t-here", Blocks: true})
	w.awaitCollectors()
}

func (f fleet) restoreSource(t *testing.T) {
	w := f.startView(t, setup{Source: otherCluster})
	w.ownOnBothSides()
	w.delete("t-there", source, background)
	want := state{"t-here": {}, "g": {Owners: []string{"t-here"}}}
	w.await(want)
	w.awaitAnchors()
	saved := w.get("g", source)
	w.delete("g", source, background)
	saved.SetResourceVersion("")
	_, err := w.gadgets[source].Create(t.Context(), saved, metav1.CreateOptions{})
	require.NoError(t, err)
	w.awaitCollectors()
	w.await(want)
}

func (f fleet) abandonDeletion(t *testing.T) {
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	var hook deletionHook
	hook.set(func(req *http.Request) error {
		giveUp()
		<-req.Context().Done()
		return req.Context().Err()
	})
	w := f.startView(t, setup{Source: sameCluster, adjust: hook.install})
	w.create("g", served, nil)
	require.Error(t, w.gadgets[served].Delete(ctx, "g", metav1.DeleteOptions{PropagationPolicy: new(orphan)}))
	w.awaitNoHold("g")
	w.await(state{"g": {}})
}
