package joins

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

func (s *service) apps(which int) dynamic.ResourceInterface { return s.via(which, reader{admin, apps}) }

func (s *service) get(which int, name string) *object {
	s.t.Helper()
	served, err := s.apps(which).Get(s.t.Context(), name, metav1.GetOptions{})
	require.NoError(s.t, err)
	return served
}

func (s *service) patch(which int, name, metadata string, dryRun ...string) (*object, error) {
	return s.apps(which).Patch(s.t.Context(), name, types.MergePatchType, []byte(`{"metadata":`+metadata+`}`), metav1.PatchOptions{DryRun: dryRun})
}

// watchNow lists through one replica, and watches through the other.
func (s *service) watchNow(r reader) watch.Interface {
	client := s.via(inTurn, r)
	list, err := client.List(s.t.Context(), metav1.ListOptions{})
	require.NoError(s.t, err)
	w, err := client.Watch(s.t.Context(), metav1.ListOptions{ResourceVersion: list.GetResourceVersion()})
	require.NoError(s.t, err)
	s.t.Cleanup(w.Stop)
	return w
}

func (s *service) delayAll(k kind, by time.Duration) {
	for _, r := range s.replicas {
		r.delay(k, by)
	}
}

func TestAnInformerListsOnceThoughItsWatchesMove(t *testing.T) {
	t.Parallel()
	s := startService(startStockHost(t))
	s.put(widget, "v-a", "uses=s")
	s.put(widget, "v-still", "")
	var lists, watches, updatesOfStill atomic.Int64
	client := s.apps(inTurn)
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			lists.Add(1)
			return client.List(ctx, o)
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			if watches.Add(1); o.SendInitialEvents != nil {
				lists.Add(1)
			}
			o.TimeoutSeconds = new(int64(3))
			return client.Watch(ctx, o)
		},
	}, &object{}, 0, nil)
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, updated any) {
		if updated.(*object).GetName() == "still" {
			updatesOfStill.Add(1)
		}
	}})
	require.NoError(t, err)
	go informer.RunWithContext(t.Context())
	mutations := cache.NewIntegerResourceVersionMutationCache(klog.Background(), informer.GetStore(), nil, time.Minute, false)
	for round := 0; watches.Load() < 5; round++ {
		s.put(setting, "s", fmt.Sprint("value=", round))
		written, err := s.patch(inTurn, "a", fmt.Sprintf(`{"labels":{"n":"%d"}}`, round))
		require.NoError(t, err)
		fixture.Eventually(t, "the informer has the write", func() bool {
			cached, _, _ := informer.GetStore().GetByKey("ns/a")
			return cached != nil && cached.(*object).GetResourceVersion() == written.GetResourceVersion()
		})
		mutations.Mutation(written)
		newest, _, err := mutations.GetByKey("ns/a")
		require.NoError(t, err)
		require.Equal(t, describe(written), describe(newest.(*object)))
	}
	require.EqualValues(t, 1, lists.Load())
	require.Zero(t, updatesOfStill.Load())
}

func TestAWriteIsReadThroughAReplicaWhoseWatchIsLate(t *testing.T) {
	t.Parallel()
	s := startService(startStockHost(t))
	s.put(widget, "v-a", "")
	s.replicas[1].delay(widget, 2*time.Second)
	written, err := s.patch(0, "a", `{"labels":{"n":"1"}}`)
	require.NoError(t, err)
	s.touch()
	version := written.GetResourceVersion()
	for _, resourceVersion := range []string{version, ""} {
		got, err := s.apps(1).Get(t.Context(), "a", metav1.GetOptions{ResourceVersion: resourceVersion})
		require.NoError(t, err)
		require.Equal(t, written, got)
	}

	s.replicas[1].delay(widget, 0)
	s.stop(1)
	s.start(1)
	list, err := s.apps(1).List(t.Context(), metav1.ListOptions{ResourceVersion: version, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan})
	require.NoError(t, err)
	require.Equal(t, describe(written), describe(&list.Items[0]))
	require.GreaterOrEqual(t, revisionOf(t, &list.Items[0]), revisionOf(t, written))

	// This is how kubectl makes a diff.
	tried, err := s.patch(1, "a", fmt.Sprintf(`{"resourceVersion":%q}`, version), metav1.DryRunAll)
	require.NoError(t, err)
	require.Equal(t, written, tried)
}

func TestAnObjectsVersionNeverGoesBack(t *testing.T) {
	t.Parallel()
	s := startService(startStockHost(t))
	s.put(widget, "v-a", "uses=s")
	for _, change := range []func(){
		func() { s.put(part, "p", "of=v-a,value=1") },
		func() { s.remove(part, "p") },
		func() { s.put(setting, "s", "value=1") },
		func() { s.put(setting, "s", "value=") },
	} {
		change()
		s.touch()
		for which := range 2 {
			require.Equal(t, s.latest.Load(), revisionOf(t, s.get(which, "a")))
		}
	}
	last := s.latest.Load()
	s.put(setting, "s", "value=,unshown=yes")
	require.Equal(t, last, revisionOf(t, s.get(0, "a")))
}

// inHostOrder has the setups in which a view applies changes in the host's order.
var inHostOrder = map[string]func(*gadgets.Config){
	"by default":         nil,
	"with AccessChanges": func(c *gadgets.Config) { c.AccessChanges = &view.AccessChanges{} },
}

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
				if adjust == nil {
					err := s.via(0, red).Delete(t.Context(), "a", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
					require.True(t, apierrors.IsNotFound(err), "%v", err)
				}
				_, err := s.via(0, red).Get(t.Context(), "a", metav1.GetOptions{})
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

// Only the events of the part show that it was there, and those are late.
func TestAnObjectHasNoVersionAtWhichItWasDifferent(t *testing.T) {
	t.Parallel()
	s := newService(startStockHost(t))
	s.put(part, "other", "")
	s.start(0)
	s.delayAll(part, time.Second)
	s.put(part, "p", "of=v-a,value=1")
	s.put(widget, "v-a", "")
	s.remove(part, "p")
	require.Equal(t, s.latest.Load(), revisionOf(t, s.get(0, "a")))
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

func TestAWatchShowsOnlyStatesThatTheHostHad(t *testing.T) {
	t.Parallel()
	for name, adjust := range inHostOrder {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newService(startStockHost(t))
			s.adjust = adjust
			s.put(setting, "secret", "value=old")
			s.put(widget, "v-a", "uses=secret")
			s.start(0)
			s.delayAll(widget, 500*time.Millisecond)
			w := s.watchNow(reader{admin, apps})
			s.put(widget, "v-a", "")
			s.put(setting, "secret", "value=new")
			require.Equal(t, description("", "", ""), describe(fixture.Expect(t, w, "MODIFIED ns/a").Object.(*object)))
		})
	}
}

// kubectl wait lists so, and fails if the object is missing.
func TestAReadAtVersionZeroHasAChangeThatHasArrived(t *testing.T) {
	t.Parallel()
	for name, adjust := range inHostOrder {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newService(startStockHost(t))
			s.adjust = adjust
			s.start(0)
			s.replicas[0].awaitRest(t)
			s.put(widget, "v-a", "")
			fixture.Eventually(t, "a proof shows that the event has arrived", func() bool { return len(s.replicas[0].takeCalls()) > 0 })
			_, err := s.apps(0).Get(t.Context(), "a", metav1.GetOptions{ResourceVersion: "0"})
			require.NoError(t, err)
		})
	}
}

// isProof tells the two calls of a proof, and a read of the revision, from all others.
func isProof(call *url.URL) bool {
	return call.Query().Has("watch") || call.Query().Get("fieldSelector") == "metadata.name=freshet-revision"
}

// awaitRest returns once a replica has made no call for longer than a proof takes.
func (r *replica) awaitRest(t *testing.T) {
	fixture.Eventually(t, "the replica is at rest", func() bool {
		time.Sleep(4 * time.Second)
		return len(r.takeCalls()) == 0
	})
}

func TestTheHostsWorkFollowsTheAnswer(t *testing.T) {
	t.Parallel()
	s := newService(startStockHost(t))
	for i := range 3 {
		s.put(widget, fmt.Sprint("v-", i), "uses=s")
	}
	s.put(setting, "s", "")
	const parts = 1100
	for i := range parts {
		text := fmt.Sprintf(`{"apiVersion":"example.com/v1","kind":"Part","metadata":{"namespace":"ns","name":"p%d","uid":"%[1]d","labels":{"of":"v-%d"}}}`, i, i/3)
		_, err := s.etcd.Put(t.Context(), fmt.Sprint("/registry/example.com/parts/ns/p", i), text)
		require.NoError(t, err)
	}
	s.start(0)
	callsOf := func(request func()) (calls []string) {
		s.replicas[0].takeCalls()
		s.touch()
		request()
		for _, call := range slices.DeleteFunc(s.replicas[0].takeCalls(), isProof) {
			calls = append(calls, resourceOf(call)+"?"+call.Query().Get("fieldSelector")+call.Query().Get("labelSelector"))
		}
		return calls
	}
	joined := []string{"settings?metadata.name=s", "parts?of=v-0"}
	require.ElementsMatch(t, append(joined, "widgets?metadata.name=v-0"), callsOf(func() { require.Contains(t, describe(s.get(0, "0")), "hint=+++") }))
	require.Subset(t, append(joined, "widgets?"), callsOf(func() {
		_, err := s.patch(0, "0", `{"labels":{"n":"1"}}`)
		require.NoError(t, err)
	}))

	for i := range 10 {
		s.put(widget, fmt.Sprint("v-more", i), "")
	}
	require.NotContains(t, callsOf(func() {
		page, err := s.apps(0).List(t.Context(), metav1.ListOptions{Limit: 1})
		require.NoError(t, err)
		require.EqualValues(t, 12, *page.GetRemainingItemCount())
	}), "parts?")
}

func TestProofsAreBoundedAndEndWithTheChanges(t *testing.T) {
	t.Parallel()
	s := newService(startStockHost(t))
	s.start(0)
	r := s.replicas[0]
	r.awaitRest(t)
	began := time.Now()
	for i := range 100 {
		s.put(widget, "v-a", fmt.Sprint("n=", i))
		s.put(inventory, "i", fmt.Sprint("n=", i))
		time.Sleep(30 * time.Millisecond)
	}
	calls, seconds := r.takeCalls(), int(time.Since(began).Seconds())+1
	// Both views share the settings.
	ofSettings := slices.DeleteFunc(calls, func(call *url.URL) bool {
		return resourceOf(call) != setting.resource().Resource || !call.Query().Has("watch")
	})
	require.NotEmpty(t, ofSettings)
	require.LessOrEqual(t, len(ofSettings), seconds)
	r.awaitRest(t)
}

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
