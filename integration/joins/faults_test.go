package joins

// This file has the hosts and the faults with which a view cannot keep its host's order, or must begin it again.

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"
	"testing"
	"time"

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
	fixture.Eventually(t, "the view has revisions of its own", func() bool {
		s.touch()
		time.Sleep(200 * time.Millisecond)
		return revisionOf(t, s.get(0, "a")) > s.revision()
	})
	w := s.watchNow(reader{admin, apps})
	s.put(widget, "v-a", "n=1")
	fixture.Expect(t, w, "MODIFIED ns/a")
}

// The host sends no bookmark at the revision of an event that the source's selector has left out.
func TestAnEventComesThoughTheHostsLastWriteWasSelectedAway(t *testing.T) {
	t.Parallel()
	s := newService(startStockHost(t))
	s.adjustAPI = func(k kind, api *view.API) {
		if k == part {
			api.Resource, api.LabelSelector = widget.resource(), "of"
		}
	}
	s.start(0)
	w := s.watchNow(reader{admin, apps})
	for _, name := range []string{"a", "b"} {
		s.put(widget, gadgets.Prefix+name, "")
		added := fixture.Expect(t, w, "ADDED ns/"+name)
		require.Equal(t, s.latest.Load(), revisionOf(t, added.Object.(*object)))
	}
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

// without has a source's calls lose some parameters, as on a server that does not know them.
func without(parameters ...string) func(*view.API) {
	return func(api *view.API) {
		api.Config = new(*api.Config)
		api.Config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return fixture.RoundTripper(func(req *http.Request) (*http.Response, error) {
				req = req.Clone(req.Context())
				if query := req.URL.Query(); query.Has("watch") {
					for _, name := range parameters {
						query.Del(name)
					}
					req.URL.RawQuery = query.Encode()
				}
				return next.RoundTrip(req)
			})
		})
	}
}

func TestAServerThatTakesAWatchListForAWatchIsListed(t *testing.T) {
	t.Parallel()
	for name, busy := range map[string]bool{"quiet": false, "busy": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := startStockHost(t)
			h.put(widget, "v-a", "")
			api := view.API{Config: h.config, Resource: widget.resource()}
			without("sendInitialEvents", "resourceVersionMatch", "allowWatchBookmarks")(&api)
			v, err := view.New(gadgets.Config{
				Source: view.FromAPI(api), Resource: apps.GroupResource(), Namespaced: true, Rename: view.Rename{Name: view.Prefix(gadgets.Prefix)},
				New: func() runtime.Object { return &gadgets.Gadget{} }, NewList: func() runtime.Object { return &gadgets.List{} }, Convert: gadgets.Convert,
			})
			require.NoError(t, err)
			defer v.Destroy()
			for round := 0; v.ReadinessCheck() != nil; round++ {
				require.Less(t, round, 30, "it is never ready")
				if busy {
					h.put(widget, fmt.Sprint("v-", round), "")
				}
				time.Sleep(time.Second)
			}
		})
	}
}

func TestReplicasWithAndWithoutTheHostsRevisionsTakeEachOthersVersions(t *testing.T) {
	t.Parallel()
	s := newService(startStockHost(t))
	s.put(widget, "v-a", "")
	s.start(0)
	s.adjust = func(c *gadgets.Config) { c.Revisions = view.OwnRevisions }
	s.start(1)
	for from := range 2 {
		read := s.get(from, "a")
		read.SetAnnotations(map[string]string{"from": fmt.Sprint(from)})
		_, err := s.apps(1-from).Update(t.Context(), read, metav1.UpdateOptions{})
		require.NoError(t, err)
		_, err = s.apps(1-from).Update(t.Context(), read, metav1.UpdateOptions{})
		require.True(t, apierrors.IsConflict(err), "%v", err)
	}
}

func TestTwoCountersThatAreEqualByChanceGiveNoStaleRead(t *testing.T) {
	t.Parallel()
	s, other := newService(startStockHost(t)), startStockHost(t)
	s.adjust = func(c *gadgets.Config) { c.Revisions = view.HostRevisions }
	s.adjustAPI = func(k kind, api *view.API) {
		if k == setting {
			api.Config = new(*other.config)
			api.Config.Wrap(s.replicas[0].towardsHost)
		}
	}
	s.put(widget, "v-a", "uses=s")
	other.put(setting, "s", "value=old")
	for s.revision() != other.revision() {
		behind := slices.MinFunc([]*host{s.host, other}, func(a, b *host) int { return cmp.Compare(a.revision(), b.revision()) })
		behind.put(inventory, "filler", fmt.Sprint("n=", behind.revision()))
	}
	s.start(0)
	require.LessOrEqual(t, revisionOf(t, s.get(0, "a")), s.revision())
	s.delayAll(setting, 500*time.Millisecond)
	other.put(setting, "s", "value=new")
	require.Equal(t, description("", "", "new"), describe(s.get(0, "a")))
}
