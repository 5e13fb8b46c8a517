package joins

// This file has a joined source that is away.

import (
	"fmt"
	"net/url"
	"path"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/view"
)

func TestObjectsCanBeDeletedWhileAJoinedSourceIsAway(t *testing.T) {
	t.Parallel()
	for name, revisions := range map[string]view.Revisions{"the host's revisions": 0, "its own": view.OwnRevisions} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newService(startStockHost(t))
			s.adjust = func(c *gadgets.Config) { c.Revisions = revisions }
			s.put(part, "p", "of=v-a,value=1")
			s.start(0)
			ctx, client := t.Context(), s.apps(0)
			for _, name := range []string{"a", "b"} {
				s.put(widget, gadgets.Prefix+name, "")
				_, err := s.patch(0, name, `{"finalizers":["example.com/hold"]}`)
				require.NoError(t, err)
			}
			s.replicas[0].away.Store(part.resource().Resource, true)
			s.put(part, "p", "of=v-a,value=2")

			_, err := client.Get(ctx, "a", metav1.GetOptions{})
			require.True(t, apierrors.IsServiceUnavailable(err), "%v", err)
			_, err = s.patch(0, "a", `{"labels":{"n":"1"}}`)
			require.True(t, apierrors.IsServiceUnavailable(err), "%v", err)
			_, err = s.patch(0, "b", `{"finalizers":null}`)
			require.NoError(t, err)

			// These are the steps of a namespace's deletion, and of the controller that holds the finalizer.
			require.NoError(t, client.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
			lingering := s.get(0, "a")
			lingering.SetFinalizers(nil)
			_, err = client.Update(ctx, lingering, metav1.UpdateOptions{})
			require.NoError(t, err)
			left, err := client.List(ctx, metav1.ListOptions{})
			require.NoError(t, err)
			require.Empty(t, left.Items)

			s.replicas[0].away.Clear()
			s.put(widget, "v-a", "")
			require.Equal(t, description("", "", "+2"), describe(s.get(0, "a")))
		})
	}
}

func TestALargeCollectionIsDeletedWhileAJoinedSourceIsAway(t *testing.T) {
	t.Parallel()
	for name, historyBytes := range map[string]int64{"for a moment": 0, "for longer than the history": 20_000} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newService(startStockHost(t))
			s.adjust = func(c *gadgets.Config) { c.HistoryBytes = historyBytes }
			s.load(widget, 300, func(i int) (string, string) { return fmt.Sprint("v-", i), "" })
			s.start(0)
			s.replicas[0].away.Store(part.resource().Resource, true)
			s.put(part, "p", "of=v-0")
			for i := range 50 {
				s.put(widget, "v-0", fmt.Sprint("n=", i))
			}
			require.NoError(t, s.apps(0).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
			left, err := s.apps(0).List(t.Context(), metav1.ListOptions{})
			require.NoError(t, err)
			require.Empty(t, left.Items)
		})
	}
}

func TestTheDeletionsOfACollectionDoNotAskASourceThatItsListFoundAway(t *testing.T) {
	t.Parallel()
	s := newService(startStockHost(t))
	s.put(part, "p", "")
	s.put(widget, "v-a", "")
	s.start(0)
	_, err := s.patch(0, "a", `{"finalizers":["example.com/hold"]}`)
	require.NoError(t, err)
	s.replicas[0].away.Store(part.resource().Resource, true)
	s.touch()
	s.replicas[0].takeCalls()
	require.NoError(t, s.apps(0).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	calls := s.replicas[0].takeCalls()
	ofDeletion := calls[slices.IndexFunc(calls, func(call *url.URL) bool { return path.Base(call.Path) == "v-a" }):]
	require.False(t, slices.ContainsFunc(ofDeletion, func(call *url.URL) bool { return call.Query().Has("labelSelector") }), ofDeletion)
}
