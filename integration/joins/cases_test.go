package joins

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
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
	writeElsewhere := func(patch string) (written *object) {
		s.replicas[1].missing(func() {
			var err error
			written, err = s.patch(0, "a", patch)
			require.NoError(t, err)
			s.touch()
		})
		return written
	}
	written := writeElsewhere(`{"labels":{"n":"1"}}`)
	unchanged, err := s.patch(1, "a", "{}")
	require.NoError(t, err)
	require.Equal(t, written, unchanged)
	written = writeElsewhere(`{"labels":{"n":"2"}}`)
	version := written.GetResourceVersion()
	for _, resourceVersion := range []string{version, ""} {
		got, err := s.apps(1).Get(t.Context(), "a", metav1.GetOptions{ResourceVersion: resourceVersion})
		require.NoError(t, err)
		require.Equal(t, written, got)
	}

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
