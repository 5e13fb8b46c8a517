package views

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/rest"
)

func (h *host) revision() string {
	list, err := h.widgets.List(h.t.Context(), metav1.ListOptions{})
	require.NoError(h.t, err)
	return list.GetResourceVersion()
}

func TestRefusedWritesChangeNothing(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	r := h.open("!away")
	h.put("v-hidden", "hidden=yes,owner=red")
	h.put("v-away", "away=yes,owner=red")
	require.NoError(t, r.create("a", ""))
	a, err := r.get("a")
	require.NoError(t, err)
	before := h.revision()

	denied := apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("admission says no"))
	deny := func(context.Context, runtime.Object) error { return denied }
	update := func(change func(*object), admit rest.ValidateObjectUpdateFunc, options *metav1.UpdateOptions) error {
		next := a.DeepCopy()
		next.SetLabels(map[string]string{"changed": "yes"})
		change(next)
		_, _, err := r.Update(r.ctx, "a", rest.DefaultUpdatedObjectInfo(next), nil, admit, false, options)
		return err
	}
	apply := func(r replica, name string) error {
		_, _, err := r.Update(r.ctx, name, rest.DefaultUpdatedObjectInfo(gadget(name, "owner=red")), nil, nil, true, nil)
		return err
	}
	remove := func(admit rest.ValidateObjectFunc, options metav1.DeleteOptions) error {
		_, _, err := r.Delete(r.ctx, "a", admit, &options)
		return err
	}
	create := func(admit rest.ValidateObjectFunc, options metav1.CreateOptions) error {
		_, err := r.Create(r.ctx, gadget("b", ""), admit, &options)
		return err
	}
	same := func(*object) {}
	dry := []string{metav1.DryRunAll}
	for want, errs := range map[metav1.StatusReason][]error{
		metav1.StatusReasonNotFound: {
			r.relabel("missing", ""), r.relabel("hidden", ""), r.relabel("away", ""), r.as("red").relabel("a", "owner=red"),
			r.remove("missing"), r.remove("hidden"), r.remove("away"), r.as("red").remove("a"),
		},
		metav1.StatusReasonAlreadyExists: {r.create("a", ""), r.create("hidden", ""), apply(r, "hidden"), apply(r, "away"), apply(r.as("red"), "a")},
		metav1.StatusReasonForbidden: {
			r.create("b", "hidden=yes"), r.create("b", "away=yes"), r.as("red").create("b", "owner=blue"), r.relabel("a", "hidden=yes"), r.relabel("a", "away=yes"),
			create(deny, metav1.CreateOptions{}), remove(deny, metav1.DeleteOptions{}),
			update(same, func(_ context.Context, _, _ runtime.Object) error { return denied }, nil),
		},
		metav1.StatusReasonInvalid: {
			r.create("b", "invalid=yes"), r.create("b", "size=huge"), r.create("B!", ""), r.relabel("a", "invalid=yes"), r.relabel("a", "size=huge"),
			update(func(g *object) { g.SetResourceVersion("") }, nil, nil),
		},
		metav1.StatusReasonConflict: {
			update(func(g *object) { g.SetResourceVersion("1") }, nil, nil), update(func(g *object) { g.SetUID("other") }, nil, nil),
			remove(nil, *metav1.NewPreconditionDeleteOptions("other")), remove(nil, *metav1.NewRVDeletionPrecondition("1")),
		},
	} {
		for i, err := range errs {
			require.Equal(t, want, apierrors.ReasonForError(err), "%d: %v", i, err)
		}
	}
	require.NoError(t, create(nil, metav1.CreateOptions{DryRun: dry}))
	require.NoError(t, update(same, nil, &metav1.UpdateOptions{DryRun: dry}))
	require.NoError(t, remove(nil, metav1.DeleteOptions{DryRun: dry}))
	require.NoError(t, r.patch("a", same))
	require.Equal(t, before, h.revision())
}

func TestAWriteCannotTouchWhatHasJustLeftTheView(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	r := h.open("")
	for _, write := range []func() error{func() error { return r.relabel("a", "changed=yes") }, func() error { return r.remove("a") }} {
		h.put("v-a", "")
		h.before.Store(new(func(req *http.Request) func() {
			if req.Method != http.MethodGet {
				h.put("v-a", "hidden=yes")
			}
			return func() {}
		}))
		requireReason(t, metav1.StatusReasonNotFound, write())
		widget, err := h.widgets.Get(t.Context(), "v-a", metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, map[string]string{"hidden": "yes"}, widget.GetLabels())
	}
}

func TestConcurrentPatchesAllApply(t *testing.T) {
	t.Parallel()
	const writers = 10
	h := startHost(t)
	replicas := []replica{h.open(""), h.open("")}
	require.NoError(t, replicas[0].create("a", ""))
	var running errgroup.Group
	for i := range writers {
		running.Go(func() error {
			return replicas[i%2].patch("a", func(g *object) { g.SetLabels(labels.Merge(g.GetLabels(), labels.Set{fmt.Sprint("w", i): ""})) })
		})
	}
	require.NoError(t, running.Wait())
	a, err := replicas[1].get("a")
	require.NoError(t, err)
	require.Len(t, a.GetLabels(), writers)
}

func TestAnObjectLingersForItsFinalizers(t *testing.T) {
	t.Parallel()
	r := startHost(t).open("")
	asked := gadget("", "")
	asked.SetGenerateName("made-")
	asked.SetFinalizers([]string{"example.com/wait"})
	created, err := r.Create(r.ctx, asked, nil, nil)
	require.NoError(t, err)
	name := created.(*object).GetName()
	require.Regexp(t, `^made-\w{5}$`, name)

	lingering, gone, err := r.Delete(r.ctx, name, nil, metav1.NewPreconditionDeleteOptions(string(created.(*object).GetUID())))
	require.NoError(t, err)
	require.False(t, gone)
	require.NotNil(t, lingering.(*object).GetDeletionTimestamp())
	require.NoError(t, r.patch(name, func(g *object) { g.SetFinalizers(nil) }))
	_, err = r.get(name)
	requireReason(t, metav1.StatusReasonNotFound, err)
}

func TestACreateByUpdateLosesItsSystemFields(t *testing.T) {
	t.Parallel()
	r := startHost(t).open("")
	asked := gadget("a", "")
	asked.SetDeletionTimestamp(new(metav1.Now()))
	var admitted *object
	admit := func(_ context.Context, obj runtime.Object) error {
		admitted = obj.(*object)
		return nil
	}
	_, created, err := r.Update(r.ctx, "a", rest.DefaultUpdatedObjectInfo(asked), admit, nil, true, nil)
	require.NoError(t, err)
	require.True(t, created)
	require.Nil(t, admitted.GetDeletionTimestamp())
}
