package views

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

// finishOrphaning does what the source's collector does, once that has orphaned the source's dependents.
func (h *host) finishOrphaning(name string) {
	_, err := h.widgets.Patch(h.t.Context(), name, types.JSONPatchType, []byte(`[{"op":"remove","path":"/metadata/finalizers/0"}]`), metav1.PatchOptions{})
	require.NoError(h.t, err)
}

var orphanDependents = metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}

func TestEventsAfterAnOrphanDeletionComeOnceAndInOrder(t *testing.T) {
	t.Parallel()
	for _, who := range []string{user.KubeControllerManager, "someone"} {
		t.Run(who, func(t *testing.T) {
			t.Parallel()
			h := startStockHost(t)
			h.adjust = func(c *view.Config[*object]) { c.Access = nil }
			h.put("v-a", "")
			r := h.open("")
			r.ctx = apirequest.WithNamespace(r.ctx, "")
			broken := r.as(who)
			var breakIt context.CancelFunc
			broken.ctx, breakIt = context.WithCancel(broken.ctx)
			defer breakIt()
			w, whole := broken.watch(watchList), r.as(who).watch(watchList)
			fixture.Expect(t, w, "ADDED ns/a", "END")
			fixture.Expect(t, whole, "ADDED ns/a", "END")

			require.NoError(t, h.widgets.Delete(t.Context(), "v-a", orphanDependents))
			position := fixture.Expect(t, w, "MODIFIED ns/a").Object.(*object).GetResourceVersion()
			h.finishOrphaning("v-a")
			h.put("v-b", "")
			require.Equal(t, []string{"b"}, namesIn(r.list(options{})))
			breakIt()

			resumed := r.as(who).watch(options{ResourceVersion: position})
			fixture.Expect(t, whole, "MODIFIED ns/a", "DELETED ns/a", "ADDED ns/b")
			h.put("v-c", "")
			fixture.Expect(t, resumed, "DELETED ns/a", "ADDED ns/b", "ADDED ns/c")
		})
	}
}

func TestTheSourcesCollectorKeepsItsFinalizer(t *testing.T) {
	t.Parallel()
	h := startStockHost(t)
	r := h.open("")
	require.NoError(t, r.create("a", ""))
	_, _, err := r.Delete(r.ctx, "a", nil, &orphanDependents)
	require.NoError(t, err)
	require.NoError(t, r.patch("a", func(g *object) { g.SetFinalizers(nil) }))
	widget, err := h.widgets.Get(t.Context(), "v-a", metav1.GetOptions{})
	require.NoError(t, err)
	require.Equal(t, []string{metav1.FinalizerOrphanDependents}, widget.GetFinalizers())

	// Another deletion overrides the policy, as it does on a stored resource.
	_, _, err = r.Delete(r.ctx, "a", nil, &metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
	require.NoError(t, err)
	require.Empty(t, r.list(options{}).Items)
}

func TestARepairThatIsUndoneBacksOff(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	r := h.open("")
	g := gadget("a", "")
	g.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "here", UID: "here"}})
	_, err := r.Create(r.ctx, g, nil, nil)
	require.NoError(t, err)

	// A controller at the source insists on its own list of owners. With pauses that double from 1 ms, there is time for 12 repairs.
	const ownersAtSource = `{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"ConfigMap","name":"there","uid":"there"}]}}`
	versions := sets.New[string]()
	for end := time.Now().Add(3 * time.Second); time.Now().Before(end) || versions.Len() < 2; time.Sleep(10 * time.Millisecond) {
		widget, err := h.widgets.Patch(t.Context(), "v-a", types.MergePatchType, []byte(ownersAtSource), metav1.PatchOptions{})
		require.NoError(t, err)
		versions.Insert(widget.GetResourceVersion())
	}
	require.LessOrEqual(t, versions.Len(), 1+12)
}
