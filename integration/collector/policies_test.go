package collector

// This file has the histories in which a deletion's policy comes from a finalizer, changes, or is refused.

import (
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

func TestPolicies(t *testing.T) {
	f := startFleet(t)
	runAll(t, map[string]func(*testing.T){
		"an orphan finalizer and an owner":      f.collectObjectThatOrphans,
		"an orphan finalizer from the source":   f.orphanByFinalizerOfSource,
		"a second deletion of a bad object":     f.deleteBadObjectAgain,
		"a second deletion that fails":          f.failSecondDeletion,
		"a conflict that keeps a finalizer":     f.conflictInBackground,
		"a conflict that leaves no hold":        f.conflictInOrphaning,
		"an orphan after a foreground deletion": f.orphanAfterForeground,
		"one policy on each side":               f.deleteWithTwoPolicies,
		"a source without a collector":          f.leaveViewWithoutSourcesCollector,
	})
}

var orphanFinalizer = []string{metav1.FinalizerOrphanDependents}

// deletionHook is called in front of each DELETE that the view sends to its source. Its error is that call's.
type deletionHook struct {
	atomic.Pointer[func(*http.Request) error]
}

func (h *deletionHook) set(hook func(*http.Request) error) { h.Store(&hook) }

func (h *deletionHook) install(c *gadgets.Config, _ *view.Writes, api view.API) {
	api.Config = rest.CopyConfig(api.Config)
	api.Config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if hook := h.Load(); hook != nil && req.Method == http.MethodDelete {
				if err := (*hook)(req); err != nil {
					return nil, err
				}
			}
			return next.RoundTrip(req)
		})
	})
	c.Source = view.FromAPI(api)
}

// createOwner makes the gadget g, and its dependent t.
func (w *world) createOwner(at side, finalizers []string, owners ...link) {
	w.create("g", at, finalizers, owners...)
	w.create("t", served, nil, link{Owner: "g", Blocks: true})
	w.awaitCollectors()
}

// awaitHoldAlone waits until the source's collector has removed its finalizer from g.
func (w *world) awaitHoldAlone() {
	fixture.Eventually(w.t, "g has only the view's finalizer", func() bool {
		g := w.get("g", source)
		require.NotNil(w.t, g, "g has not waited for the view's collector")
		return len(g.GetFinalizers()) == 1 && isHold(g.GetFinalizers()[0])
	})
}

// The collector deletes both sides, and may take the source first.
func (f fleet) collectObjectThatOrphans(t *testing.T) {
	for _, w := range []*world{f.startTwin(t), f.startView(t, setup{Source: sameCluster})} {
		w.create("t-owner", served, nil)
		w.createOwner(served, orphanFinalizer, link{Owner: "t-owner"})
		w.delete("t-owner", served, background)
		w.await(state{"t": {}})
	}
}

func (f fleet) orphanByFinalizerOfSource(t *testing.T) {
	w := f.startView(t, setup{Source: otherCluster, DeclaresCollectors: true})
	w.createOwner(source, orphanFinalizer)
	fixture.Eventually(t, "g has a hold", func() bool { return slices.ContainsFunc(w.get("g", source).GetFinalizers(), isHold) })
	w.collectors[served].stop()
	w.deleteWithoutPolicy("g", source)
	w.awaitHoldAlone()
	w.startCollectors()
	w.await(state{"t": {}})
}

func (f fleet) deleteBadObjectAgain(t *testing.T) {
	w := f.startView(t, setup{Source: sameCluster})
	w.createOwner(served, nil)
	w.spoil("g")
	w.delete("g", served, orphan)
	w.awaitHoldAlone()
	w.deleteWithoutPolicy("g", served)
	w.awaitHoldAlone()
	w.mend("g")
	w.await(state{"t": {}})
}

func (f fleet) failSecondDeletion(t *testing.T) {
	var hook deletionHook
	w := f.startView(t, setup{Source: otherCluster, adjust: hook.install})
	w.createOwner(served, nil)
	w.collectors[served].stop()
	w.delete("g", served, orphan)
	w.awaitHoldAlone()
	hook.set(func(*http.Request) error { return errors.New("the source is away") })
	require.Error(t, w.gadgets[served].Delete(t.Context(), "g", metav1.DeleteOptions{PropagationPolicy: new(background)}))
	w.startCollectors()
	w.await(state{"t": {}})
}

// conflict has another write land in the middle of a deletion, which so fails its precondition.
func (w *world) conflict(hook *deletionHook, policy metav1.DeletionPropagation) {
	hook.set(func(*http.Request) error {
		w.mend("g")
		return nil
	})
	before := w.get("g", source).GetFinalizers()
	unchanged := &metav1.Preconditions{ResourceVersion: new(w.get("g", served).GetResourceVersion())}
	err := w.gadgets[served].Delete(w.t.Context(), "g", metav1.DeleteOptions{PropagationPolicy: &policy, Preconditions: unchanged})
	require.True(w.t, apierrors.IsConflict(err), "%v", err)
	require.Equal(w.t, before, w.get("g", source).GetFinalizers())
	hook.Store(nil)
}

func (f fleet) conflictInBackground(t *testing.T) {
	var hook deletionHook
	w := f.startView(t, setup{Source: sameCluster, adjust: hook.install})
	w.createOwner(served, orphanFinalizer)
	w.conflict(&hook, background)
	w.deleteWithoutPolicy("g", served)
	w.await(state{"t": {}})
}

func (f fleet) conflictInOrphaning(t *testing.T) {
	var hook deletionHook
	w := f.startView(t, setup{Source: sameCluster, adjust: hook.install})
	w.createOwner(served, nil)
	w.conflict(&hook, orphan)
	w.delete("g", source, background)
	w.await(state{})
}

// The second policy can have no hold, but a collector that watches must see it.
func (f fleet) orphanAfterForeground(t *testing.T) {
	w := f.startView(t, setup{Source: otherCluster, DeclaresCollectors: true})
	w.create("g", served, nil)
	w.collectors[served].stop()
	w.delete("g", served, foreground)
	w.awaitHoldAlone()
	w.stopCollectors()
	w.delete("g", served, orphan)
	require.NotNil(t, w.get("g", served))
	require.Equal(t, orphanFinalizer, w.get("g", served).GetFinalizers())
	w.startCollectors()
	w.await(state{})
}

func (f fleet) deleteWithTwoPolicies(t *testing.T) {
	for viaView, atSource := range map[metav1.DeletionPropagation]metav1.DeletionPropagation{orphan: foreground, foreground: orphan} {
		w := f.startView(t, setup{Source: sameCluster})
		w.create("g", served, nil)
		w.stopCollectors()
		w.delete("g", served, viaView)
		w.delete("g", source, atSource)
		w.edit("g", served, func(g *object) { g.SetLabels(map[string]string{"written": "again"}) })
		require.Equal(t, orphanFinalizer, w.get("g", served).GetFinalizers())
		w.startCollectors()
		w.await(state{})
	}
}

func (f fleet) leaveViewWithoutSourcesCollector(t *testing.T) {
	declare := func(_ *gadgets.Config, writes *view.Writes, _ view.API) { writes.Collectors = view.OnlyAtView }
	w := f.startView(t, setup{Source: otherCluster, HidesDeleting: true, adjust: declare})
	w.collectors[source].stop()
	w.createOwner(served, nil)
	w.delete("g", source, foreground)
	w.await(state{})

	w.stopCollectors()
	for _, policy := range []metav1.DeletionPropagation{foreground, orphan} {
		w.create("g", served, nil)
		w.delete("g", served, policy)
		w.hide("g")
		w.await(state{})
	}
}
