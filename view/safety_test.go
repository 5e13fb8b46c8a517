package view_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

// References in users' clusters hold these, so the function must never change.
func TestTheUIDOfAViewIsFixed(t *testing.T) {
	t.Parallel()
	applications := schema.GroupResource{Group: "apps.example.com", Resource: "applications"}
	require.EqualValues(t, "53184a7a-160b-5ec0-bfb8-cce2ae0b0bfe", view.UID(applications, "1f0b6c1e-7d53-4a0e-9c55-3f6a1b2c4d5e"))
}

func TestAServedObjectHasAUIDOfItsOwnAndItsSourcesMetadata(t *testing.T) {
	t.Parallel()
	source := fixture.Pod("ns/a", "")
	source.UID, source.GenerateName, source.Finalizers = "source", "made-", []string{"example.com/wait"}
	source.OwnerReferences = []metav1.OwnerReference{{Name: "owner", UID: "owner"}}
	store := fixture.Store(t, fixture.Config(fixture.Etcd(t, 0)))
	require.NoError(t, store.Create(t.Context(), "/pods/ns/a", source, fixture.NewPod(), 0))
	undeclared := map[string]view.Source[pod]{
		"ListerWatcher": listerWatcher(store, false),
		"poll":          view.FromPoll(view.Poll[pod]{List: func(context.Context) ([]pod, error) { return []pod{source}, nil }}),
	}
	sameCluster := map[string]view.Source[pod]{"store": view.FromStore[pod](store)}
	for name, from := range undeclared {
		got, err := ready(t, from).get("ns/a")
		require.NoError(t, err)
		require.Empty(t, got.OwnerReferences, name)
		sameCluster[name] = from.InSameCluster()
	}
	for name, from := range sameCluster {
		c := ready(t, from)
		got, err := c.get("ns/a")
		require.NoError(t, err)
		require.Equal(t, view.UID(schema.GroupResource{Resource: c.name}, "source"), got.UID, name)
		require.Equal(t, []any{source.GenerateName, source.Finalizers, source.OwnerReferences}, []any{got.GenerateName, got.Finalizers, got.OwnerReferences}, name)

		got, err = readyWith(t, from, func(c *view.Config[pod]) { c.UID = func(p pod) types.UID { return "own-" + p.UID } }).get("ns/a")
		require.NoError(t, err)
		require.EqualValues(t, "own-source", got.UID, name)
	}
}

func TestWithoutAUIDAtTheSourceANewCreationTimeIsANewObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, poll := feed(t, func(c *view.Config[pod]) {
			c.Convert = func(p pod) (runtime.Object, error) { return &served{ObjectMeta: p.ObjectMeta}, nil }
		})
		uidAt := func(created int64, podLabels string) types.UID {
			p := fixture.Pod("ns/a", podLabels)
			p.UID, p.CreationTimestamp = "", metav1.Unix(created, 0)
			poll([]pod{p})
			got, err := c.get("ns/a")
			require.NoError(t, err)
			return got.UID
		}
		first := uidAt(1, "v=1")
		require.NotEmpty(t, first)
		require.Equal(t, first, uidAt(1, "v=2"))
		require.NotEqual(t, first, uidAt(2, "v=2"))
	})
}

// unreliable serves an inventory's export through a list, and watches that bring nothing.
func unreliable(i *inventory, watches chan *watch.RaceFreeFakeWatcher) view.Source[pod] {
	return view.FromListerWatcher[pod](&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			all, err := i.list(ctx)
			list := &example.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "5"}}
			for _, p := range all {
				list.Items = append(list.Items, *p)
			}
			return list, err
		},
		WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
			w := watch.NewRaceFreeFake()
			watches <- w
			return w, nil
		},
	})
}

func TestAListerWatcherIsListedAgainAfterAnyBreak(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i, watches := newInventory(), make(chan *watch.RaceFreeFakeWatcher, 10)
		i.exported["a"] = fixture.Pod("ns/lost", "")
		w := ready(t, unreliable(i, watches)).watch(options{})
		fixture.Expect(t, w, "ADDED ns/lost")

		// A watch that has run its course is resumed.
		time.Sleep(10 * time.Minute)
		(<-watches).Stop()
		time.Sleep(time.Minute)
		require.EqualValues(t, 1, i.polls.Load())

		i.change(func() { i.exported["a"] = fixture.Pod("ns/restored", "") })
		(<-watches).Stop()
		fixture.Expect(t, w, "DELETED ns/lost", "ADDED ns/restored")
	})
}

func TestAConsistentReadOfAnOldStateIsRefused(t *testing.T) {
	for _, polled := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			i, watches := newInventory(), make(chan *watch.RaceFreeFakeWatcher, 10)
			i.exported["a"] = fixture.Pod("ns/a", "")
			source := unreliable(i, watches)
			if polled {
				source = view.FromPoll(view.Poll[pod]{List: i.list})
			}
			c := ready(t, source)
			time.Sleep(time.Minute)
			i.change(func() { i.pollErr = errors.New("away") })
			if !polled {
				(<-watches).Stop()
			}
			time.Sleep(4 * time.Minute)
			require.Len(t, c.ids(options{}), 1)

			time.Sleep(2 * time.Minute)
			_, listErr := c.List(t.Context(), nil)
			_, getErr := c.get("ns/a")
			_, watchErr := c.Watch(t.Context(), new(watchList(options{})))
			for _, err := range []error{listErr, getErr, watchErr} {
				require.True(t, apierrors.IsServiceUnavailable(err), "%v", err)
			}
			require.Len(t, c.ids(options{ResourceVersion: "0"}), 1)

			i.change(func() { i.pollErr = nil })
			time.Sleep(time.Minute)
			require.Len(t, c.ids(options{}), 1)
		})
	}
}

func TestTheCollectorIsToldOfAnAbsenceOnlyOnceThatIsSure(t *testing.T) {
	for _, polled := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			i := newInventory()
			source, maxLag := unreliable(i, make(chan *watch.RaceFreeFakeWatcher, 10)), 5*time.Minute
			if polled {
				source, maxLag = view.FromPoll(view.Poll[pod]{List: i.list}), 7*time.Minute
			}
			c := ready(t, source)
			collector := c.visitor(user.KubeControllerManager).in("ns")
			ask := func() metav1.StatusReason {
				_, err := c.Get(collector.ctx, "a", &metav1.GetOptions{})
				return apierrors.ReasonForError(err)
			}
			_, err := c.get("ns/a")
			require.True(t, apierrors.IsNotFound(err), "%v", err)
			require.Equal(t, metav1.StatusReasonServiceUnavailable, ask())
			time.Sleep(maxLag)
			require.Equal(t, metav1.StatusReasonServiceUnavailable, ask())
			time.Sleep(time.Second)
			require.Equal(t, metav1.StatusReasonNotFound, ask())

			if polled {
				i.change(func() { i.exported["a"] = fixture.Pod("ns/a", "in=poison") })
				for range 3 {
					require.Equal(t, metav1.StatusReasonServiceUnavailable, ask())
					time.Sleep(time.Hour)
				}
			}
		})
	}
}

func TestEventsArePlainUnlessTheyAreAskedToBeShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, shared := range []bool{false, true} {
			c, poll := feed(t, func(c *view.Config[pod]) { c.SharedEvents = shared })
			poll(pods("ns/a"))
			w := c.watch(options{})
			poll(pods("ns/a", "ns/b"))
			for range 2 {
				_, plain := (<-w.ResultChan()).Object.(*served)
				require.Equal(t, !shared, plain)
			}
		}
	})
}
