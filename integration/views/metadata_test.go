package views

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/view"
)

func TestABackThatBuildsANewObjectLosesNoMetadata(t *testing.T) {
	t.Parallel()
	viewed, _ := adjustedSides(t, startHost(t), func(_ *gadgets.Config, w *view.Writes) {
		w.Back = func(served runtime.Object, _ *object) (*object, error) { return gadgets.Back(served, nil) }
	})
	var g gadgets.Gadget
	g.GenerateName = "made-"
	g.Finalizers = []string{"example.com/a"}
	g.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "o", UID: "o"}}
	viewed.send(call{Method: http.MethodPost, Name: "a", Gadget: g}).require(t, http.StatusCreated)
	got := viewed.send(call{Method: http.MethodPatch, Name: "a", ContentType: string(types.MergePatchType), Patch: `{"spec":{"size":7}}`}).require(t, http.StatusOK)
	require.Equal(t, g.GenerateName, got.GenerateName)
	require.Equal(t, g.Finalizers, got.Finalizers)
	require.Equal(t, g.OwnerReferences, got.OwnerReferences)
}

func TestANameIsGeneratedUnderASuffix(t *testing.T) {
	t.Parallel()
	viewed, _ := adjustedSides(t, startHost(t), func(c *gadgets.Config, _ *view.Writes) {
		c.Rename.Name = view.Mapping{
			ToView:   func(source string) (string, bool) { return strings.CutSuffix(source, ".app") },
			ToSource: func(served string) (string, bool) { return served + ".app", true },
		}
	})
	var g gadgets.Gadget
	g.GenerateName = "made-"
	require.Equal(t, "made-", viewed.send(call{Method: http.MethodPost, Gadget: g}).require(t, http.StatusCreated).GenerateName)
}
