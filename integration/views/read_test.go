package views

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	goruntime "runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/freshet-io/freshet/freshettest"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

// A failure prints its seed, which -seed runs again.
var seed = flag.Uint64("seed", 0, "the seed of the random changes; by default a random one")

func TestEachReplayedWatchEqualsALaterList(t *testing.T) {
	t.Parallel()
	chosen := cmp.Or(*seed, rand.Uint64())
	t.Logf("-seed %d", chosen)
	random := rand.New(rand.NewPCG(chosen, 0))
	h := startHost(t)
	// UIDs follow the resource's name, which real replicas share.
	h.adjust = func(config *view.Config[*object]) { config.Resource.Resource = "replayed" }
	replicas := []replica{h.open("!away"), h.open("!away")}
	users := []string{"", "red"}
	reader := func(r replica, user string) replica {
		if user == "" {
			return r
		}
		return r.as(user)
	}
	type sample struct {
		user string
		list *unstructured.UnstructuredList
	}
	var samples []sample
	for step := range 150 {
		name, r := fmt.Sprint("n", random.IntN(6)), replicas[random.IntN(2)]
		withLabels := fmt.Sprint("step=", step, []string{"", ",owner=red", ",owner=red", ",hidden=yes", ",away=yes"}[random.IntN(5)])
		var err error
		switch random.IntN(7) {
		case 0, 1:
			h.put("v-"+name, withLabels)
		case 2:
			h.put(name, withLabels)
		case 3:
			err = h.widgets.Delete(t.Context(), "v-"+name, metav1.DeleteOptions{})
		case 4:
			err = r.create(name, withLabels)
		case 5:
			err = r.relabel(name, withLabels)
		case 6:
			err = r.remove(name)
		}
		require.True(t, err == nil || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) || apierrors.IsForbidden(err), "%v", err)
		if step%10 == 0 {
			user := users[random.IntN(2)]
			samples = append(samples, sample{user, reader(replicas[random.IntN(2)], user).list(options{})})
		}
	}
	// This one has seen none of it live.
	replicas = append(replicas, h.open("!away"))
	require.NoError(t, replicas[0].create("last", "owner=red"))

	for _, r := range replicas {
		for _, s := range samples {
			state := map[string]object{}
			for _, item := range s.list.Items {
				state[item.GetName()] = item
			}
			w := reader(r, s.user).watch(options{ResourceVersion: s.list.GetResourceVersion()})
			for state["last"].Object == nil {
				event := fixture.Next(t, w)
				changed, ok := event.Object.(*object)
				require.True(t, ok, "%v", event)
				_, known := state[changed.GetName()]
				require.Equal(t, event.Type != watch.Added, known, "%v", event)
				state[changed.GetName()] = *changed
				if event.Type == watch.Deleted {
					delete(state, changed.GetName())
				}
			}
			require.ElementsMatch(t, reader(r, s.user).list(options{}).Items, slices.Collect(maps.Values(state)))
		}
	}
}

func TestItFillsByWatchListOrElseByList(t *testing.T) {
	t.Parallel()
	for refused, opts := range map[bool][]freshettest.Option{false: nil, true: {freshettest.WithoutWatchList()}} {
		h := startHost(t, opts...)
		h.put("v-a", "")
		h.put("v-b", "away=yes")
		h.put("outside", "")
		queries := h.record()
		r := h.open("!away")
		require.Equal(t, []string{"a"}, namesIn(r.list(options{ResourceVersion: "0"})))
		require.True(t, slices.ContainsFunc(queries(), func(q url.Values) bool { return q.Has("sendInitialEvents") }))
		require.Equal(t, refused, slices.ContainsFunc(queries(), func(q url.Values) bool { return q.Get("limit") == "500" }))
		for _, q := range queries() {
			require.True(t, q.Get("labelSelector") == "!away" || q.Get("limit") == "1", q)
		}

		// The cache never hears of this write, and the view serves a watch-list all the same.
		h.put("elsewhere", "away=yes")
		w := r.watch(watchList)
		fixture.Expect(t, w, "ADDED ns/a", "END")
		h.put("v-b", "")
		fixture.Expect(t, w, "ADDED ns/b")
		require.EqualValues(t, 2, fixture.Metric(t, "freshet_view_objects", "resource="+r.name))
	}
}

func TestPagesAlternateBetweenReplicas(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	replicas := []replica{h.open("!away"), h.open("!away")}
	var want []string
	for i := range 10 {
		want = append(want, fmt.Sprint(i))
		h.put(fmt.Sprint("v-", i), "")
	}
	h.put("elsewhere", "away=yes")
	queries := h.record()
	var got []string
	for opts := (options{Limit: 1}); len(got) == 0 || opts.Continue != ""; {
		page := replicas[len(got)%2].list(opts)
		got = append(got, namesIn(page)...)
		opts.Continue = page.GetContinue()
		if count := page.GetRemainingItemCount(); count != nil {
			require.EqualValues(t, len(want)-len(got), *count)
		}
	}
	require.Equal(t, want, got)
	require.Len(t, queries(), 1+len(want), "one call for the revision, and one for each page")

	first := replicas[0].list(options{Limit: 1})
	require.NoError(t, replicas[0].remove("5"))
	require.Equal(t, want[1:], namesIn(h.open("!away").list(options{Continue: first.GetContinue()})))
	h.etcd.Compact(t)
	_, err := h.open("!away").List(replicas[0].ctx, &options{Continue: first.GetContinue()})
	requireReason(t, metav1.StatusReasonExpired, err)
}

func TestCallsToTheSourceAreSharedAndBounded(t *testing.T) {
	t.Parallel()
	const readers = 200
	h := startHost(t)
	h.put("v-a", "")
	r := h.open("!away")
	var calls, underWay, most atomic.Int64
	h.before.Store(new(func(*http.Request) func() {
		calls.Add(1)
		now := underWay.Add(1)
		for seen := most.Load(); now > seen && !most.CompareAndSwap(seen, now); seen = most.Load() {
			goruntime.Gosched()
		}
		time.Sleep(50 * time.Millisecond)
		return func() { underWay.Add(-1) }
	}))
	crowd := func(read func(i int)) int64 {
		h.put("elsewhere", fmt.Sprint("away=", calls.Swap(0)))
		var running sync.WaitGroup
		for i := range readers {
			running.Go(func() { read(i) })
		}
		running.Wait()
		return calls.Load()
	}
	require.Less(t, crowd(func(int) {
		_, err := r.List(r.ctx, nil)
		assert.NoError(t, err)
	}), int64(readers/10))
	require.Less(t, crowd(func(int) {
		_, err := r.get("a")
		assert.NoError(t, err)
	}), int64(readers/10))
	crowd(func(i int) {
		_, err := r.get(fmt.Sprint("missing-", i))
		assert.True(t, apierrors.IsNotFound(err), "%v", err)
	})
	require.EqualValues(t, 16, most.Load())
}

func TestASourceThatIsGoneIsNoEmptyResult(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	h.put("v-a", "")
	r := h.open("")
	require.NoError(t, dynamic.NewForConfigOrDie(h.config).Resource(rig.CRDs).Delete(t.Context(), "widgets.example.com", metav1.DeleteOptions{}))
	fixture.Eventually(t, "the source is gone", func() bool {
		_, err := h.widgets.List(t.Context(), metav1.ListOptions{})
		return apierrors.IsNotFound(err)
	})
	_, err := r.get("a")
	requireReason(t, metav1.StatusReasonServiceUnavailable, err)
	requireReason(t, metav1.StatusReasonServiceUnavailable, r.remove("a"))
}

func TestAUserLearnsNothingOfOthersObjects(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	admin := h.open("")
	red := admin.as("red")
	live := red.watch(watchList)
	fixture.Expect(t, live, "END")
	for name, owner := range map[string]string{"a": "blue", "b": "red", "c": "blue", "d": "red", "e": "blue"} {
		require.NoError(t, admin.as(owner).create(name, "owner="+owner))
	}
	_, err := red.get("a")
	requireReason(t, metav1.StatusReasonNotFound, err)
	first := red.list(options{Limit: 1})
	second := red.list(options{Limit: 1, Continue: first.GetContinue()})
	require.Equal(t, []string{"b", "d"}, append(namesIn(first), namesIn(second)...))
	require.Nil(t, first.GetRemainingItemCount())
	require.Empty(t, second.GetContinue())

	fixture.Next(t, live)
	fixture.Next(t, live)
	require.NoError(t, admin.relabel("a", "owner=red"))
	require.NoError(t, admin.relabel("b", "owner=blue"))
	fixture.Expect(t, live, "ADDED ns/a")
	require.Equal(t, "red", fixture.Expect(t, live, "DELETED ns/b").Object.(*object).GetLabels()["owner"])

	// Nothing tells whose this is.
	h.put("v-secret", "poison=yes")
	require.NotContains(t, fixture.Expect(t, live, "ERROR 500").Object.(*metav1.Status).Message, "secret")
	_, err = red.List(red.ctx, nil)
	require.Error(t, err)
	require.NotContains(t, err.Error(), "secret")
}
