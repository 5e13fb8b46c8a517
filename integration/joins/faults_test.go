package joins

// This file has the hosts and the faults with which a view cannot keep its host's order, or must begin it again.

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

// writeInTurn needs the app "a". It reads through one replica, and writes through the other.
func (s *service) writeInTurn() {
	t := s.t
	for round := range 4 {
		read := s.get(round%2, "a")
		stale := read.DeepCopy()
		read.SetAnnotations(map[string]string{"round": fmt.Sprint(round)})
		written, err := s.apps(1-round%2).Update(t.Context(), read, metav1.UpdateOptions{})
		require.NoError(t, err)
		require.Greater(t, revisionOf(t, written), revisionOf(t, stale))
		for _, version := range []string{stale.GetResourceVersion(), "17987896824313021412741249153419383905", fmt.Sprint(math.MaxInt64 / 4)} {
			stale.SetResourceVersion(version)
			_, err = s.apps(round%2).Update(t.Context(), stale, metav1.UpdateOptions{})
			require.True(t, apierrors.IsConflict(err), "%s: %v", version, err)
		}
	}
}

func TestAWriteNeedsAVersionThatHasSeenItsSource(t *testing.T) {
	t.Parallel()
	s := startService(startStockHost(t))
	s.put(widget, "v-a", "")
	s.writeInTurn()
}

func TestAJoinWithAnotherClusterHasRevisionsOfItsOwn(t *testing.T) {
	t.Parallel()
	s, other := newService(startStockHost(t)), startStockHost(t)
	s.adjustAPI = func(k kind, api *view.API) {
		if k == setting {
			api.Config = other.config
		}
	}
	s.put(widget, "v-a", "uses=s")
	s.put(widget, "v-b", "")
	s.startAll()
	other.put(setting, "s", "value=far")
	require.Equal(t, description("", "", "far"), describe(s.get(0, "a")))
	s.writeInTurn()

	list, err := s.apps(0).List(t.Context(), metav1.ListOptions{Limit: 1})
	require.NoError(t, err)
	require.Len(t, list.Items, 2)
	other.put(setting, "s", "value=later")
	list, err = s.apps(1).List(t.Context(), metav1.ListOptions{ResourceVersion: list.GetResourceVersion()})
	require.NoError(t, err)
	require.Equal(t, description("", "", "later"), describe(&list.Items[0]))

	require.NoError(t, s.apps(0).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{Limit: 1}))
	s.get(0, "b")
}

func TestAViewGoesOnWithoutASourceThatSendsNoBookmarks(t *testing.T) {
	t.Parallel()
	s := newService(startStockHost(t))
	s.adjustAPI = func(k kind, api *view.API) {
		if k == part {
			without("allowWatchBookmarks", "sendInitialEvents", "resourceVersionMatch")(api)
		}
	}
	s.start(0)
	s.put(widget, "v-a", "")
	fixture.Eventually(t, "the view has revisions of its own", func() bool { return revisionOf(t, s.get(0, "a")) > s.revision() })
	w := s.watchNow(reader{admin, apps})
	s.put(widget, "v-a", "n=1")
	fixture.Expect(t, w, "MODIFIED ns/a")
}

func TestAViewBeginsAgainWhenItsStepsOutgrowTheHistory(t *testing.T) {
	t.Parallel()
	s := newService(startStockHost(t))
	s.adjust = func(c *gadgets.Config) { c.HistoryBytes = 20_000 }
	s.put(widget, "v-a", "")
	s.start(0)
	w := s.watchNow(reader{admin, apps})
	s.replicas[0].away.Store(part.resource().Resource, true)
	s.put(part, "p", "of=v-a,value=1")
	for i := range 50 {
		s.put(widget, "v-b", fmt.Sprint("n=", i))
	}
	require.NoError(t, s.apps(0).Delete(t.Context(), "b", metav1.DeleteOptions{}))
	_, err := s.apps(0).Get(t.Context(), "b", metav1.GetOptions{})
	require.True(t, apierrors.IsNotFound(err), "%v", err)
	require.Empty(t, w.ResultChan())

	s.replicas[0].away.Clear()
	fixture.Expect(t, w, "ERROR 410")
	require.Equal(t, description("", "", "+1"), describe(s.get(0, "a")))
	w = s.watchNow(reader{admin, apps})
	s.remove(part, "p")
	require.Equal(t, s.latest.Load(), revisionOf(t, fixture.Expect(t, w, "MODIFIED ns/a").Object.(*object)))
}

// The old watches stay open and silent, as behind a balancer.
func TestAViewServesNoLostDataAfterARestore(t *testing.T) {
	t.Parallel()
	s, restored := newService(startStockHost(t)), startStockHost(t)
	for i := range 20 {
		s.put(widget, "v-a", fmt.Sprint("team=lost,n=", i))
	}
	restored.put(widget, "v-a", "team=restored")
	s.start(0)
	w := s.watchNow(reader{admin, apps})
	s.replicas[0].redirect(t, restored.config)
	require.Equal(t, description("restored", "", ""), describe(s.get(0, "a")))
	fixture.Expect(t, w, "ERROR 410")

	w = s.watchNow(reader{admin, apps})
	restored.put(part, "p", "of=v-a,value=1")
	require.Equal(t, restored.latest.Load(), revisionOf(t, fixture.Expect(t, w, "MODIFIED ns/a").Object.(*object)))
}

func TestAJoinedViewCanBeTheSourceOfAnother(t *testing.T) {
	t.Parallel()
	s := newService(startStockHost(t))
	s.put(widget, "v-a", "uses=s")
	s.put(widget, "v-b", "uses=s")
	s.startAll()
	outer := gadgets.Serve(t, gadgets.ReadOnly(t, "outer.example.com", gadgets.Config{
		Source: view.FromAPI(view.API{Config: s.configFor(admin, inTurn), Resource: apps}),
		Convert: func(app *object) (runtime.Object, error) {
			g := &gadgets.Gadget{Spec: gadgets.Spec{Hint: describe(app)}}
			g.Namespace, g.Name = app.GetNamespace(), app.GetName()
			return g, nil
		},
	}))
	client := clientOf(outer.Config, "outer.example.com")
	for round := range 3 {
		s.put(setting, "s", fmt.Sprint("value=v", round))
		fixture.Eventually(t, "the outer cache has both events", func() bool {
			list, err := client.List(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
			return err == nil && len(list.Items) == 2 && revisionOf(t, &list.Items[0]) == s.latest.Load() && revisionOf(t, &list.Items[1]) == s.latest.Load()
		})
	}
	require.LessOrEqual(t, fixture.Metric(t, "freshet_cache_rebuilds_total", "group=outer.example.com"), 1.0)
}

func clientOf(config *rest.Config, group string) dynamic.ResourceInterface {
	return dynamic.NewForConfigOrDie(config).Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: "gadgets"}).Namespace("ns")
}
