package joins

// This file has users whose access changes.

import (
	"fmt"
	"net/http"
	"path"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

func TestAUserWhoseBindingHasGoneNeverGetsALaterSecret(t *testing.T) {
	t.Parallel()
	for name, adjust := range inHostOrder {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newService(startStockHost(t))
			s.adjust = adjust
			s.start(0)
			s.put(widget, "v-a", "team=x,uses=secret")
			s.delayAll(binding, 200*time.Millisecond)
			red := reader{"red", apps}
			for round := range 5 {
				s.put(binding, "b", "user=red,team=x")
				fixture.Eventually(t, "red sees the app", func() bool {
					_, err := s.via(0, red).Get(t.Context(), "a", metav1.GetOptions{})
					return err == nil
				})
				w := s.watchNow(red)
				s.remove(binding, "b")
				s.put(setting, "secret", fmt.Sprint("value=", round))
				s.put(widget, "v-a", fmt.Sprint("team=x,uses=secret,n=", round))
				err := s.via(0, red).Delete(t.Context(), "a", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
				require.True(t, apierrors.IsNotFound(err), "%v", err)
				_, err = s.via(0, red).Get(t.Context(), "a", metav1.GetOptions{})
				require.True(t, apierrors.IsNotFound(err), "%v", err)
				fixture.Expect(t, w, "ERROR 410")
			}
		})
	}
}

func TestAReplicaThatWasNeverAskedKnowsThatAccessHasChanged(t *testing.T) {
	t.Parallel()
	s := startService(startStockHost(t))
	s.put(binding, "b", "user=red,team=x")
	red := reader{"red", apps}
	list, err := s.via(0, red).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	w, err := s.apps(1).Watch(t.Context(), metav1.ListOptions{ResourceVersion: list.GetResourceVersion()})
	require.NoError(t, err)
	s.remove(binding, "b")
	s.put(widget, "v-later", "")
	fixture.Expect(t, w, "ADDED ns/later")

	w, err = s.via(1, red).Watch(t.Context(), metav1.ListOptions{ResourceVersion: list.GetResourceVersion()})
	require.NoError(t, err)
	fixture.Expect(t, w, "ERROR 410")
}

func TestAccessIsNotTakenFromASourceThatIsAway(t *testing.T) {
	t.Parallel()
	s := newService(startStockHost(t))
	s.put(binding, "b", "user=red,team=x")
	s.put(widget, "v-a", "team=x,uses=secret")
	s.start(0)
	_, err := s.patch(0, "a", `{"finalizers":["example.com/hold"]}`)
	require.NoError(t, err)
	s.replicas[0].away.Store(binding.resource().Resource, true)
	s.remove(binding, "b")
	s.put(setting, "secret", "value=new")
	require.NoError(t, s.apps(0).Delete(t.Context(), "a", metav1.DeleteOptions{}))

	red := s.via(0, reader{"red", apps})
	_, err = red.Get(t.Context(), "a", metav1.GetOptions{})
	require.True(t, apierrors.IsServiceUnavailable(err), "%v", err)
	_, err = red.Patch(t.Context(), "a", types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
	require.True(t, apierrors.IsServiceUnavailable(err), "%v", err)
}

func TestAccessThatEndsDuringAWriteShowsNothingLater(t *testing.T) {
	t.Parallel()
	s := newService(startStockHost(t))
	s.put(widget, "v-a", "team=x,uses=secret")
	s.start(0)
	for round, during := range []string{http.MethodGet, http.MethodPut} {
		s.put(binding, "b", "user=red,team=x")
		s.put(setting, "secret", "value=old")
		s.replicas[0].before.Store(new(func(req *http.Request) {
			if req.Method == during && path.Base(req.URL.Path) == "v-a" {
				s.replicas[0].before.Store(nil)
				s.remove(binding, "b")
				s.put(setting, "secret", "value=new")
				if during == http.MethodGet {
					s.put(widget, "v-a", "team=x,uses=secret,n=later")
				}
			}
		}))
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{"n":"%d"}}}`, round)
		written, err := s.via(0, reader{"red", apps}).Patch(t.Context(), "a", types.MergePatchType, patch, metav1.PatchOptions{})
		if during == http.MethodGet {
			require.True(t, apierrors.IsNotFound(err), "%v", err)
		} else {
			require.NoError(t, err, "the write has been made")
			require.Equal(t, description("x", "1", "old"), describe(written))
		}
	}
}

// A collector that has yet to learn of an orphan deletion would delete the dependents.
func TestTheControlPlaneGetsNoNotFoundAheadOfTheEvents(t *testing.T) {
	t.Parallel()
	s := newService(startStockHost(t))
	s.start(0)
	collector := s.via(0, reader{view.DefaultControlPlane()[0], apps})
	w := s.watchNow(reader{admin, apps})
	s.replicas[0].away.Store(part.resource().Resource, true)
	s.put(widget, "v-a", "")
	_, err := s.apps(0).Get(t.Context(), "a", metav1.GetOptions{})
	require.True(t, apierrors.IsServiceUnavailable(err), "it has arrived, and needs the parts: %v", err)
	s.remove(widget, "v-a")
	fixture.Eventually(t, "the object is gone", func() bool {
		_, err := s.apps(0).Get(t.Context(), "a", metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
	_, err = collector.Get(t.Context(), "a", metav1.GetOptions{})
	require.ErrorContains(t, err, "has not sent the last events")

	s.replicas[0].away.Clear()
	fixture.Expect(t, w, "ADDED ns/a", "DELETED ns/a")
	_, err = collector.Get(t.Context(), "a", metav1.GetOptions{})
	require.True(t, apierrors.IsNotFound(err), "%v", err)
}

func TestAGetHasALateBindingAmongMany(t *testing.T) {
	t.Parallel()
	s := newService(startStockHost(t))
	s.load(binding, 1100, func(i int) (string, string) { return fmt.Sprint("other", i), "user=blue" })
	s.put(widget, "v-a", "team=x")
	s.start(0)
	s.delayAll(binding, 300*time.Millisecond)
	s.put(binding, "b", "user=red,team=x")
	_, err := s.via(0, reader{"red", apps}).Get(t.Context(), "a", metav1.GetOptions{})
	require.NoError(t, err)
}
