package views

// This file opens what the views of each release have stored in their sources, and in their clients' references.

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

// release is a file of testdata/views.
type release struct {
	// Gadgets has each one's source as it was in etcd, and the metadata that the release served for it.
	Gadgets map[string]struct {
		Stored json.RawMessage   `json:"stored"`
		Served metav1.ObjectMeta `json:"served"`
	} `json:"gadgets"`
	// UIDWithoutSource is that of a polled gadget, which has none of its own.
	UIDWithoutSource types.UID `json:"uidWithoutSource"`
}

var releasedResource = version.WithResource("gadgets").GroupResource()

func (h *host) openReleased() replica {
	h.adjust = func(c *view.Config[*object]) { c.Resource = releasedResource }
	return h.open("")
}

func metadataOf(t *testing.T, g *object) (metadata metav1.ObjectMeta) {
	g.SetResourceVersion("")
	text, err := json.Marshal(g.Object["metadata"])
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &metadata))
	return metadata
}

func uidWithoutSource(t *testing.T) types.UID {
	polled := gadget("polled", "")
	polled.SetCreationTimestamp(metav1.Date(2026, time.December, 1, 0, 0, 0, 0, time.UTC))
	v, err := view.New(view.Config[*object]{
		Source:   view.FromPoll(view.Poll[*object]{List: func(context.Context) ([]*object, error) { return []*object{polled}, nil }}),
		Resource: releasedResource, Namespaced: true,
		New: func() runtime.Object { return gadget("", "") }, NewList: func() runtime.Object { return &unstructured.UnstructuredList{} },
	})
	require.NoError(t, err)
	defer v.Destroy()
	fixture.Eventually(t, "the view is ready", func() bool { return v.ReadinessCheck() == nil })
	served, err := v.Get(apirequest.WithNamespace(t.Context(), "ns"), "polled", &metav1.GetOptions{})
	require.NoError(t, err)
	return served.(*object).GetUID()
}

func TestWhatReleasedViewsStoredIsServedAsItWas(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob(rig.Path("testdata", "views", "*.json"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		var was release
		require.NoError(t, json.Unmarshal(text, &was))
		require.Equal(t, was.UIDWithoutSource, uidWithoutSource(t))

		h := startHost(t)
		for name, sample := range was.Gadgets {
			// The API would give the object another UID, and no deletion timestamp.
			_, err := fixture.Client(t, h.etcdURL).Put(t.Context(), "/registry/example.com/widgets/ns/v-"+name, string(sample.Stored))
			require.NoError(t, err)
		}
		r := h.openReleased()
		for name, sample := range was.Gadgets {
			served, err := r.get(name)
			require.NoError(t, err)
			require.Equal(t, compact(t, sample.Served), compact(t, metadataOf(t, served)), name)
			if sample.Served.DeletionTimestamp != nil {
				requireDeletionEnds(t, h, r, name)
				continue
			}
			require.NoError(t, r.relabel(name, "written=again"))
			served, err = r.get(name)
			require.NoError(t, err)
			require.Equal(t, sample.Served.UID, served.GetUID(), name)
			require.Equal(t, sample.Served.OwnerReferences, served.GetOwnerReferences(), name)
			require.Len(t, served.GetManagedFields(), len(sample.Served.ManagedFields), name)
		}
	}
}

// compact leaves out the spaces that a file has in managed fields.
func compact(t *testing.T, metadata metav1.ObjectMeta) string {
	text, err := json.Marshal(metadata)
	require.NoError(t, err)
	return string(text)
}

// requireDeletionEnds removes the served finalizers, as the collector does once it is done.
func requireDeletionEnds(t *testing.T, h *host, r replica, name string) {
	require.NoError(t, r.patch(name, func(g *object) { g.SetFinalizers(nil) }))
	_, err := h.widgets.Get(t.Context(), "v-"+name, metav1.GetOptions{})
	require.True(t, apierrors.IsNotFound(err), "%s: %v", name, err)
}
