package views

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/view"
)

// Random steps seldom delete one object twice, so this test tries each pair of policies.
func TestASecondDeletionChangesThePolicyAsOnAStoredResource(t *testing.T) {
	t.Parallel()
	viewed, stored := sides(t, startStockHost(t))
	policies := []metav1.DeletionPropagation{"", metav1.DeletePropagationBackground, metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan}
	deletion := func(policy metav1.DeletionPropagation, dryRun ...string) call {
		c := call{Method: http.MethodDelete, Delete: metav1.DeleteOptions{DryRun: dryRun}}
		if policy != "" {
			c.Delete.PropagationPolicy = &policy
		}
		return c
	}
	starts := [][]string{{"example.com/a"}, {"example.com/a", metav1.FinalizerOrphanDependents}, {metav1.FinalizerDeleteDependents, "example.com/a"}}
	for i, finalizers := range starts {
		for j, first := range policies {
			for k, second := range policies {
				steps := []call{
					{Method: http.MethodPost, Query: "fieldManager=ann", Gadget: gadgets.Gadget{ObjectMeta: metav1.ObjectMeta{Finalizers: finalizers}}},
					deletion(first, metav1.DryRunAll),
					deletion(first),
					deletion(second, metav1.DryRunAll),
					{Method: http.MethodGet},
					deletion(second),
				}
				for step, c := range steps {
					c.Name = fmt.Sprintf("g%d%d%d", i, j, k)
					want := stored.send(c)
					require.Less(t, want.code, http.StatusMultipleChoices, "%s", want.body)
					require.Equal(t, want.text(t), viewed.send(c).text(t), "%v, %q and then %q: step %d", finalizers, first, second, step)
				}
			}
		}
	}
}

func TestAWriteDuringAHeldDeletion(t *testing.T) {
	t.Parallel()
	viewed, _ := adjustedSides(t, startStockHost(t), func(_ *gadgets.Config, w *view.Writes) { w.Collectors = view.OnBothSides })
	patch := func(text string) answer {
		return viewed.send(call{Method: http.MethodPatch, Name: "a", ContentType: string(types.MergePatchType), Patch: text})
	}
	viewed.send(call{Method: http.MethodPost, Name: "a"})
	deleted := viewed.send(call{Method: http.MethodDelete, Name: "a", Delete: orphanDependents}).gadget()
	require.NotNil(t, deleted.DeletionTimestamp)
	require.Equal(t, deleted.ResourceVersion, patch(`{}`).gadget().ResourceVersion)

	removal := patch(`{"metadata":{"finalizers":null}}`)
	require.Equal(t, []string{metav1.FinalizerOrphanDependents}, removal.gadget().Finalizers)
	require.Equal(t, []string{"the finalizer orphan stays until the source's garbage collector is done"}, removal.warnings)
}
