package views

import (
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/integration/rig"
)

func (s side) apply(manager string, g gadgets.Gadget) answer {
	return s.send(call{Method: http.MethodPatch, Name: "a", ContentType: string(types.ApplyYAMLPatchType), Query: "fieldManager=" + manager, Gadget: g})
}

func (a answer) require(t *testing.T, code int) gadgets.Gadget {
	t.Helper()
	require.Equal(t, code, a.code, "%.500s", a.body)
	return a.gadget()
}

func TestApplyingAFieldThatIsNormalisedAwayWritesOnce(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string]gadgets.Spec{"by Back": {Size: 1, Hint: "lost"}, "by the source": {Size: 1, Note: "lost"}} {
		t.Run(name, func(t *testing.T) {
			h := startHost(t)
			viewed, _ := sides(t, h)
			viewed.apply("ann", gadgets.Gadget{Spec: spec}).require(t, http.StatusCreated)
			written := h.revision()
			for range 3 {
				time.Sleep(time.Second) // The times of managed fields have no finer unit.
				viewed.apply("ann", gadgets.Gadget{Spec: spec}).require(t, http.StatusOK)
			}
			require.Equal(t, written, h.revision())
			spec.Size = 2
			require.EqualValues(t, 2, viewed.apply("ann", gadgets.Gadget{Spec: spec}).require(t, http.StatusOK).Spec.Size)
		})
	}
}

func TestAnApplyConflictsWithAChangeAtTheSource(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	viewed, stored := sides(t, h)
	manifest := gadgets.Gadget{Spec: gadgets.Spec{Color: "red", Size: 1, Parts: []gadgets.Part{{Name: "p", Value: "1"}}}}
	manifest.Labels = map[string]string{"x": "1"}
	for _, edit := range []struct{ atSource, served string }{
		{`{"spec":{"size":5}}`, `{"spec":{"size":5}}`},
		{`{"metadata":{"labels":{"x":"2"}}}`, `{"metadata":{"labels":{"x":"2"}}}`},
		{`{"spec":{"extra":{"parts":[{"name":"p","value":"2"}]}}}`, `{"spec":{"parts":[{"name":"p","value":"2"}]}}`},
	} {
		for _, s := range []side{viewed, stored} {
			require.Less(t, s.apply("ann&force=true", manifest).code, http.StatusMultipleChoices)
		}
		_, err := h.widgets.Patch(t.Context(), "v-a", types.MergePatchType, []byte(edit.atSource), metav1.PatchOptions{FieldManager: "bob"})
		require.NoError(t, err)
		stored.send(call{Method: http.MethodPatch, Name: "a", ContentType: string(types.MergePatchType), Query: "fieldManager=bob", Patch: edit.served}).require(t, http.StatusOK)

		conflict := viewed.apply("ann", manifest)
		conflict.require(t, http.StatusConflict)
		require.Equal(t, stored.apply("ann", manifest).text(t), conflict.text(t))
		get := call{Method: http.MethodGet, Name: "a"}
		require.Equal(t, stored.send(get).text(t), viewed.send(get).text(t))
	}

	// A change to what the view does not show is no conflict, and stays.
	viewed.apply("ann&force=true", manifest).require(t, http.StatusOK)
	_, err := h.widgets.Patch(t.Context(), "v-a", types.MergePatchType, []byte(`{"spec":{"extra":{"unseen":1}}}`), metav1.PatchOptions{FieldManager: "bob"})
	require.NoError(t, err)
	manifest.Spec.Size = 9
	viewed.apply("ann", manifest).require(t, http.StatusOK)
}

func TestManagedFieldsWithoutRoomAreDroppedWithAWarning(t *testing.T) {
	t.Parallel()
	viewed, _ := sides(t, startHost(t))
	full := viewed.apply("ann", gadgets.Gadget{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"a": strings.Repeat("x", 256<<10-1)}}})
	require.Empty(t, full.require(t, http.StatusCreated).ManagedFields)
	require.Contains(t, full.warnings[0], "dropped")
}

func TestTheAnnotationOfFormatV1IsRead(t *testing.T) {
	t.Parallel()
	annotation, err := os.ReadFile(rig.Path("testdata", "managed-fields", "v1.json"))
	require.NoError(t, err)
	h := startHost(t)
	r := h.open("")
	widget := rig.Widget("v-a")
	widget.SetAnnotations(map[string]string{"managed-fields.freshet.io/" + r.name: string(annotation)})
	_, err = h.widgets.Create(t.Context(), widget, metav1.CreateOptions{})
	require.NoError(t, err)
	for range 2 {
		served, err := r.get("a")
		require.NoError(t, err)
		entries, err := json.Marshal(served.GetManagedFields())
		require.NoError(t, err)
		require.JSONEq(t, string(annotation), string(entries))
		require.NoError(t, r.relabel("a", "rewritten=yes"))
	}
}

func TestAFieldThatIsRemovedAtTheSourceBelongsToNoOne(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	viewed, stored := sides(t, h)
	first := gadgets.Gadget{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"x": "1"}}, Spec: gadgets.Spec{Color: "red", Size: 1}}
	second := gadgets.Gadget{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"x": "2"}}, Spec: gadgets.Spec{Color: "blue"}}
	const removal = `{"metadata":{"labels":{"x":null,"y":"1"}},"spec":{"color":null}}`
	viewed.apply("ann", first).require(t, http.StatusCreated)
	stored.apply("ann", first).require(t, http.StatusCreated)
	_, err := h.widgets.Patch(t.Context(), "v-a", types.MergePatchType, []byte(removal), metav1.PatchOptions{FieldManager: "bob"})
	require.NoError(t, err)
	stored.send(call{Method: http.MethodPatch, Name: "a", ContentType: string(types.MergePatchType), Query: "fieldManager=bob", Patch: removal}).require(t, http.StatusOK)
	for _, s := range []side{stored, viewed} {
		s.apply("carl", second).require(t, http.StatusOK)
		s.apply("carl", gadgets.Gadget{Spec: gadgets.Spec{Size: 2}}).require(t, http.StatusConflict)
	}
}
