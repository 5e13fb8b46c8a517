package view_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

func storedPods(t *testing.T) origin {
	return stored(t, func(store apistorage.Interface) view.Source[pod] { return view.FromStore[pod](store) })
}

// onOneEtcd returns two resources whose revisions come from one counter.
func onOneEtcd(t *testing.T) (first, second origin) {
	etcd := fixture.Etcd(t, 0)
	under := func(prefix string) origin {
		config := fixture.Config(etcd)
		config.Prefix = prefix
		return storedAt(t, config, func(store apistorage.Interface) view.Source[pod] { return view.FromStore[pod](store) })
	}
	return under("/first"), under("/second")
}

func share(t testing.TB, source view.Source[pod]) *view.Shared[pod] {
	return view.Share(schema.GroupResource{Resource: fixture.Unique(t)}, source)
}

func byLabel(key string) func(pod) []string {
	return func(p pod) []string {
		if p.Labels[key] == "panic" {
			panic("the author's fault")
		}
		return strings.Split(p.Labels[key], ".")
	}
}

func openAdjusted(t testing.TB, source view.Source[pod], adjust func(*view.Config[pod])) client {
	c := config(t, source)
	adjust(&c)
	v, err := view.New(c)
	require.NoError(t, err)
	t.Cleanup(v.Destroy)
	return client{v, t, c.Resource.Resource}
}

func (c client) await() client {
	fixture.Eventually(c.t, "the view is ready", func() bool { return c.ReadinessCheck() == nil })
	return c
}

func showing(namespace, name, out string) *served {
	return &served{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"out": out}}}
}

// joinBy shows the label "in" of the object that a pod "uses", and then those of the objects that are "of" it.
// A pod that "needs" an object is left out without that.
func joinBy(joined *view.Shared[pod], conversions *atomic.Int64) func(*view.Config[pod]) {
	parts := joined.Index(byLabel("of"))
	return func(c *view.Config[pod]) {
		c.Convert, c.Joins = nil, []view.Join{joined, parts}
		c.ConvertJoined = func(lookup *view.Lookup, p pod) (runtime.Object, error) {
			conversions.Add(1)
			if _, found := joined.Get(lookup, p.Namespace, p.Labels["needs"]); !found && p.Labels["needs"] != "" {
				return nil, nil
			}
			var out string
			if used, found := joined.Get(lookup, p.Namespace, p.Labels["uses"]); found {
				out = used.Labels["in"]
			}
			for _, part := range parts.Find(lookup, p.Namespace, p.Name) {
				out += part.Labels["in"]
			}
			return showing(p.Namespace, p.Name, out), nil
		}
	}
}

// shown reads consistently.
func (c client) shown(id string) string {
	c.t.Helper()
	obj, err := c.get(id)
	require.NoError(c.t, err)
	return obj.Labels["out"]
}

func TestAJoinConvertsOnlyWhatHasReadAChange(t *testing.T) {
	t.Parallel()
	first, second := storedPods(t), storedPods(t)
	first.put("ns/a", "uses=x")
	first.put("ns/b", "uses=y")
	first.put("other/a", "uses=x")
	first.put("ns/c", "needs=z")
	first.put("ns/d", "hidden=yes,uses=x")
	var conversions atomic.Int64
	c := openAdjusted(t, first.source, joinBy(share(t, second.source), &conversions)).await()
	w := c.watch(watchList(options{}))
	fixture.Expect(t, w, "ADDED ns/a", "ADDED ns/b", "ADDED other/a", "END")
	_, before := c.list(options{})

	for _, step := range []struct {
		change      func()
		conversions int
		a           string
		events      []string
	}{
		{func() { second.put("ns/x", "in=1") }, 1, "1", []string{"MODIFIED ns/a"}},
		{func() { second.put("ns/x", "in=1,unshown=yes") }, 1, "1", nil},
		{func() { second.put("ns/unread", "in=2") }, 0, "1", nil},
		{func() { second.put("ns/q", "in=3,of=a.b") }, 2, "13", []string{"MODIFIED ns/a", "MODIFIED ns/b"}},
		{func() { second.put("ns/p", "in=4,of=a") }, 1, "143", []string{"MODIFIED ns/a"}},
		{func() { second.put("ns/q", "in=3,of=b") }, 2, "14", []string{"MODIFIED ns/a"}},
		{func() { first.put("ns/a", "uses=unread") }, 1, "24", []string{"MODIFIED ns/a"}},
		{func() { second.remove("ns/x") }, 0, "24", nil},
		{func() { second.put("ns/z", "") }, 1, "24", []string{"ADDED ns/c"}},
		{func() { second.remove("ns/z") }, 1, "24", []string{"DELETED ns/c"}},
	} {
		conversions.Store(0)
		step.change()
		c.list(options{})
		require.Equal(t, step.a, c.shown("ns/a"))
		require.EqualValues(t, step.conversions, conversions.Load(), step.a)
		for _, want := range step.events {
			event := fixture.Expect(t, w, want).Object.(*served)
			if !strings.HasPrefix(want, "DELETED") {
				exact := pinned(event.Namespace+"/"+event.Name, event.ResourceVersion)
				exact.ResourceVersionMatch = metav1.ResourceVersionMatchExact
				list, err := c.List(t.Context(), &exact)
				require.NoError(t, err)
				require.Equal(t, []served{*event}, list.(*metav1.PartialObjectMetadataList).Items, "a list agrees with the watch at each revision")
			}
		}
	}
	fixture.Expect(t, c.watch(options{ResourceVersion: before.ResourceVersion}), "MODIFIED ns/a", "MODIFIED ns/a", "MODIFIED ns/b")
}

func TestASharedStoreCostsEtcdNoWatchAndEndsWithItsLastView(t *testing.T) {
	t.Parallel()
	config := fixture.CacheConfig(fixture.Store(t, fixture.Config(fixture.Etcd(t, 0))))
	backend := &countedBackend{Backend: config.Backend}
	config.Backend = backend
	store, err := cacher.New(config)
	require.NoError(t, err)
	t.Cleanup(store.Close)
	name := fixture.Unique(t)
	pods := view.Share(schema.GroupResource{Resource: name}, view.FromStore[pod](store))
	one, other := openAdjusted(t, pods.Source(), joinBy(pods, new(atomic.Int64))).await(), openAdjusted(t, pods.Source(), func(*view.Config[pod]) {}).await()
	fixture.Put(t, store, "ns/a", "uses=b,in=1")
	fixture.Put(t, store, "ns/b", "in=2")
	require.Equal(t, []string{"2", "1"}, []string{one.shown("ns/a"), other.shown("ns/a")})
	require.Equal(t, []int64{1, 1}, []int64{backend.feeds.Load(), backend.snapshots.Load()})
	require.EqualValues(t, 2, fixture.Metric(t, "freshet_view_objects", "resource="+name), "one cache has them")

	one.Destroy()
	fixture.Put(t, store, "ns/a", "in=3")
	require.Equal(t, "3", other.shown("ns/a"))
	other.Destroy()
	require.Zero(t, fixture.Metric(t, "freshet_view_objects", "resource="+name))
	require.Equal(t, "3", openAdjusted(t, pods.Source(), func(*view.Config[pod]) {}).await().shown("ns/a"))
}

// polled is an outside system with these pods.
func polled(pods ...pod) *inventory {
	i := newInventory()
	for _, p := range pods {
		i.exported[p.Namespace+"/"+p.Name] = p
	}
	return i
}

func (i *inventory) poll() view.Source[pod] {
	return view.FromPoll(view.Poll[pod]{List: i.list, Every: time.Second})
}

func TestASourceThatIsAwayIsNeverTakenForEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second := polled(fixture.Pod("ns/a", "uses=x")), polled(fixture.Pod("ns/x", "in=1"))
		second.pollErr = errors.New("away")
		c := openAdjusted(t, first.poll(), joinBy(share(t, second.poll()), new(atomic.Int64)))
		time.Sleep(time.Minute)
		require.Error(t, c.ReadinessCheck())
		_, err := c.get("ns/a")
		require.True(t, apierrors.IsTooManyRequests(err), "%v", err)

		second.change(func() { second.pollErr = nil })
		w := c.await().watch(options{})
		require.Equal(t, "1", fixture.Expect(t, w, "ADDED ns/a").Object.(*served).Labels["out"])
		second.change(func() { second.pollErr = errors.New("away") })
		time.Sleep(6 * time.Minute)
		require.Empty(t, w.ResultChan())
		_, err = c.get("ns/a")
		require.True(t, apierrors.IsServiceUnavailable(err), "%v", err)
		require.Equal(t, []string{"ns/a"}, c.ids(options{ResourceVersion: "0"}))
		require.Greater(t, fixture.Metric(t, "freshet_view_age_seconds", "resource="+c.name), 300.0)
	})
}

func TestAnUnreadableJoinedObjectFailsWhatMayHaveReadIt(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	first, etcd, store := storedPods(t), fixture.Client(t, server), fixture.Store(t, fixture.Config(server))
	first.put("ns/a", "")
	first.put("other/a", "")
	c := openAdjusted(t, first.source, joinBy(share(t, view.FromStore[pod](store)), new(atomic.Int64))).await()
	for _, spoil := range []func(){
		func() { fixture.Put(t, store, "ns/x", "of=panic") },
		func() { _, _ = etcd.Put(t.Context(), "/registry/pods/ns/x", "garbage") },
	} {
		spoil()
		_, err := c.get("ns/a")
		require.ErrorContains(t, err, "cannot be read")
		require.Empty(t, c.shown("other/a"))
		fixture.Load(t, etcd, []string{"ns/x"}, "of=a,in=1")
		require.Equal(t, "1", c.shown("ns/a"))
	}
}

func TestMistakesWithJoinsAreNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := polled(fixture.Pod("ns/a", "uses=x")).poll()
		joined := share(t, source)
		many := func(*view.Lookup, pod) ([]runtime.Object, error) { return nil, nil }
		for want, mistake := range map[string]func(*view.Config[pod]){
			"only one of Convert": func(c *view.Config[pod]) { c.ConvertMany = many },
			"has Joins, but no":   func(c *view.Config[pod]) { c.Joins = []view.Join{joined} },
			"has a nil among": func(c *view.Config[pod]) {
				c.Convert, c.ConvertMany, c.Joins = nil, many, []view.Join{(*view.Shared[pod])(nil)}
			},
			"takes no Rename":        func(c *view.Config[pod]) { c.Convert, c.ConvertMany, c.Rename.Name = nil, many, view.Prefix("a") },
			"has AccessChanges, but": func(c *view.Config[pod]) { c.AccessChanges = &view.AccessChanges{} },
			"has AnyNamespace, but":  func(c *view.Config[pod]) { c.AnyNamespace = true },
			"takes no UID":           func(c *view.Config[pod]) { c.Convert, c.ConvertMany, c.UID = nil, many, pod.GetUID },
			"no joins for them":      func(c *view.Config[pod]) { c.Revisions = view.OwnRevisions },
			"none of its host's":     func(c *view.Config[pod]) { c.Convert, c.ConvertMany, c.Revisions = nil, many, view.HostRevisions },
			"no label has the key": func(c *view.Config[pod]) {
				c.Convert, c.ConvertMany, c.Joins = nil, many, []view.Join{joined.IndexByLabel("a b")}
			},
			"a poll needs List": joinBy(share(t, view.FromPoll(view.Poll[pod]{})), new(atomic.Int64)),
		} {
			c := config(t, source)
			mistake(&c)
			_, err := view.New(c)
			require.ErrorContains(t, err, want)
		}
		c := openAdjusted(t, source, func(c *view.Config[pod]) {
			joinBy(joined, new(atomic.Int64))(c)
			c.Joins = c.Joins[:1]
		})
		_, err := c.await().get("ns/a")
		require.ErrorContains(t, err, "is not among the view's Joins")
	})
}
