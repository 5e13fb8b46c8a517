package view_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
	"github.com/freshet-io/freshet/view"
)

func TestMain(m *testing.M) { fixture.Main(m) }

type (
	pod     = *example.Pod
	served  = metav1.PartialObjectMetadata
	options = metainternal.ListOptions
)

// config serves the pods without the label "hidden", with their label "in" renamed "out".
func config(t testing.TB, source view.Source[pod]) view.Config[pod] {
	return view.Config[pod]{
		Source: source, Resource: schema.GroupResource{Resource: fixture.Unique(t)}, Namespaced: true,
		New: func() runtime.Object { return &served{} }, NewList: func() runtime.Object { return &metav1.PartialObjectMetadataList{} },
		Filter: func(p pod) bool { return p.Labels["hidden"] == "" },
		Convert: func(p pod) (runtime.Object, error) {
			if p.Labels["in"] == "poison" {
				return nil, errors.New("poison")
			}
			return &served{ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name, UID: p.UID, Labels: map[string]string{"out": p.Labels["in"]}}}, nil
		},
	}
}

// client reads a view as the REST handlers do.
type client struct {
	*view.View
	t    testing.TB
	name string // labels its metrics
}

func open(t testing.TB, source view.Source[pod]) client {
	c := config(t, source)
	v, err := view.New(c)
	require.NoError(t, err)
	t.Cleanup(v.Destroy)
	return client{v, t, c.Resource.Resource}
}

func ready(t testing.TB, source view.Source[pod]) client {
	c := open(t, source)
	fixture.Eventually(t, "the view is ready", func() bool { return c.ReadinessCheck() == nil })
	return c
}

func (c client) get(id string) (*served, error) {
	namespace, name, _ := strings.Cut(id, "/")
	obj, err := c.Get(apirequest.WithNamespace(context.Background(), namespace), name, &metav1.GetOptions{})
	found, _ := obj.(*served)
	return found, err
}

func (c client) list(opts options) (ids []string, meta metav1.ListMeta) {
	c.t.Helper()
	obj, err := c.List(context.Background(), &opts)
	require.NoError(c.t, err)
	list := obj.(*metav1.PartialObjectMetadataList)
	for _, item := range list.Items {
		ids = append(ids, item.Namespace+"/"+item.Name)
	}
	return ids, list.ListMeta
}

func (c client) ids(opts options) []string {
	c.t.Helper()
	ids, _ := c.list(opts)
	return ids
}

func (c client) watch(opts options) watch.Interface {
	c.t.Helper()
	w, err := c.Watch(context.Background(), &opts)
	require.NoError(c.t, err)
	c.t.Cleanup(w.Stop)
	return w
}

func watchList(opts options) options {
	opts.SendInitialEvents = new(true)
	opts.AllowWatchBookmarks = true
	opts.ResourceVersionMatch = metav1.ResourceVersionMatchNotOlderThan
	return opts
}

func pinned(id, resourceVersion string) options {
	namespace, name, _ := strings.Cut(id, "/")
	return options{ResourceVersion: resourceVersion, FieldSelector: fields.SelectorFromSet(fields.Set{"metadata.namespace": namespace, "metadata.name": name})}
}

// inventory is an outside system. Its export and its look-up may disagree.
type inventory struct {
	polls, lookUps atomic.Int64

	mu                 sync.Mutex
	exported, known    map[string]pod
	pollErr, lookUpErr error
}

func newInventory() *inventory {
	return &inventory{exported: map[string]pod{}, known: map[string]pod{}}
}

func (i *inventory) change(f func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	f()
}

func (i *inventory) list(context.Context) ([]pod, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.polls.Add(1)
	if i.pollErr != nil {
		return nil, i.pollErr
	}
	return slices.Collect(maps.Values(i.exported)), nil
}

func (i *inventory) lookUp(_ context.Context, namespace, name string) (pod, bool, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.lookUps.Add(1)
	p, found := i.known[namespace+"/"+name]
	return p, found, i.lookUpErr
}

// awaitPolls returns once a poll that began after the call has been applied.
func (i *inventory) awaitPolls(t *testing.T) {
	before := i.polls.Load()
	fixture.Eventually(t, "it has been polled", func() bool { return i.polls.Load() >= before+2 })
}

// origin is a source, and the means to change what is in it.
type origin struct {
	source view.Source[pod]
	put    func(id, labels string)
	remove func(id string)
	// pages says that its view honors a limit.
	pages bool
}

func stored(t *testing.T, source func(apistorage.Interface) view.Source[pod]) origin {
	return storedAt(t, fixture.Config(fixture.Etcd(t, 0)), source)
}

func storedAt(t *testing.T, config *storagebackend.ConfigForResource, source func(apistorage.Interface) view.Source[pod]) origin {
	store, _ := kube137.Decorate(t, freshet.Decorator(), config)
	return origin{
		source: source(store),
		put:    func(id, labels string) { fixture.Put(t, store, id, labels) },
		remove: func(id string) { fixture.Delete(t, store, id) },
	}
}

// listerWatcher reads a store. A careless one gives its lists no revision, and its watches no initial events.
func listerWatcher(store apistorage.Interface, careless bool) view.Source[pod] {
	return view.FromListerWatcher[pod](&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			list := &example.PodList{}
			err := store.GetList(ctx, "/pods", fixture.At(opts.ResourceVersion, ""), list)
			if careless {
				list.ResourceVersion = ""
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			from := fixture.At(opts.ResourceVersion, "")
			from.SendInitialEvents = new(false)
			return store.Watch(ctx, "/pods", from)
		},
	})
}

func onEachSource(t *testing.T, test func(t *testing.T, o origin)) {
	t.Run("store", func(t *testing.T) {
		o := storedPods(t)
		o.pages = true
		test(t, o)
	})
	for _, careless := range []bool{false, true} {
		t.Run(fmt.Sprint("ListerWatcher, careless=", careless), func(t *testing.T) {
			test(t, stored(t, func(s apistorage.Interface) view.Source[pod] { return listerWatcher(s, careless) }))
		})
	}
	t.Run("poll", func(t *testing.T) {
		i := newInventory()
		test(t, origin{
			source: view.FromPoll(view.Poll[pod]{List: i.list, Every: 5 * time.Millisecond}),
			put:    func(id, labels string) { i.change(func() { i.exported[id] = fixture.Pod(id, labels) }) },
			remove: func(id string) { i.change(func() { delete(i.exported, id) }) },
		})
	})
}

func TestEveryVerbAgrees(t *testing.T) {
	t.Parallel()
	onEachSource(t, func(t *testing.T, o origin) {
		o.put("a/one", "in=x")
		o.put("a/secret", "in=x,hidden=yes")
		o.put("a/two", "in=y")
		o.put("b/one", "in=x")
		c := ready(t, o.source)
		all := []string{"a/one", "a/two", "b/one"}

		require.Equal(t, all, c.ids(options{}))
		require.Equal(t, []string{"a/one", "b/one"}, c.ids(options{LabelSelector: labels.SelectorFromSet(labels.Set{"out": "x"})}))
		require.Empty(t, c.ids(options{LabelSelector: labels.SelectorFromSet(labels.Set{"in": "x"})}))
		require.Equal(t, []string{"a/one", "b/one"}, c.ids(options{FieldSelector: fields.OneTermEqualSelector("metadata.name", "one")}))
		first, meta := c.list(options{Limit: 2})
		if o.pages {
			require.EqualValues(t, 1, *meta.RemainingItemCount)
			first = append(first, c.ids(options{Limit: 2, Continue: meta.Continue})...)
		} else {
			require.Empty(t, meta.Continue)
		}
		require.Equal(t, all, first)

		got, err := c.get("a/two")
		require.NoError(t, err)
		require.Equal(t, "y", got.Labels["out"])
		for _, id := range []string{"a/secret", "a/absent", "a/.."} {
			_, err = c.get(id)
			require.True(t, apierrors.IsNotFound(err), "%s: %v", id, err)
			fixture.Expect(t, c.watch(watchList(pinned(id, ""))), "END")
		}
		table, err := c.ConvertToTable(t.Context(), got, nil)
		require.NoError(t, err)
		require.Equal(t, "two", table.Rows[0].Cells[0])

		added := fixture.Prefixed("ADDED", all)
		fixture.Expect(t, c.watch(options{}), added...)
		fixture.Expect(t, c.watch(options{ResourceVersion: "0"}), added...)
		w := c.watch(watchList(options{}))
		end := fixture.Expect(t, w, append(added, "END")...)
		require.IsType(t, &served{}, end.Object)
	})
}

func TestChangesFollowTheFilter(t *testing.T) {
	t.Parallel()
	onEachSource(t, func(t *testing.T, o origin) {
		c := ready(t, o.source)
		_, empty := c.list(options{})
		w := c.watch(options{ResourceVersion: empty.ResourceVersion})
		o.put("ns/secret", "hidden=yes")
		var want []string
		for _, step := range []struct{ labels, event string }{
			{"in=1", "ADDED"}, {"in=2", "MODIFIED"}, {"in=3,hidden=yes", "DELETED"}, {"in=4", "ADDED"}, {"", "DELETED"},
		} {
			if step.labels == "" {
				o.remove("ns/secret")
				o.remove("ns/a")
			} else {
				o.put("ns/a", step.labels)
			}
			want = append(want, step.event+" ns/a")
			event := fixture.Expect(t, w, step.event+" ns/a")
			require.NotEqual(t, "3", event.Object.(*served).Labels["out"])
		}
		fixture.Expect(t, c.watch(options{ResourceVersion: empty.ResourceVersion}), want...)
		require.Zero(t, fixture.Metric(t, "freshet_cache_rebuilds_total", "resource="+c.name))
	})
}

func TestAFailedConversionIsNoDeletion(t *testing.T) {
	t.Parallel()
	onEachSource(t, func(t *testing.T, o origin) {
		o.put("ns/a", "in=1")
		c := ready(t, o.source)
		w := c.watch(watchList(options{}))
		fixture.Expect(t, w, "ADDED ns/a", "END")
		o.put("ns/a", "in=poison")
		fixture.Eventually(t, "it is noticed", func() bool {
			return fixture.Metric(t, "freshet_bad_objects", "resource="+c.name)+fixture.Metric(t, "freshet_view_source_errors_total", "resource="+c.name) > 0
		})
		_, err := c.get("ns/a")
		require.False(t, apierrors.IsNotFound(err))

		o.put("ns/a", "in=2")
		require.Contains(t, []string{"ERROR 500", "MODIFIED ns/a"}, fixture.Describe(fixture.Next(t, w)))
		fixture.Eventually(t, "it is served again", func() bool {
			got, err := c.get("ns/a")
			return err == nil && got.Labels["out"] == "2"
		})
	})
}

func TestMistakesAreNamed(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*view.Config[pod]){
		"needs Source":     func(c *view.Config[pod]) { c.Source = view.Source[pod]{} },
		"needs Convert":    func(c *view.Config[pod]) { c.Convert = nil },
		"NewList a list":   func(c *view.Config[pod]) { c.NewList = c.New },
		"needs List":       func(c *view.Config[pod]) { c.Source = view.FromPoll(view.Poll[pod]{}) },
		"is nil":           func(c *view.Config[pod]) { c.Source = view.FromListerWatcher[pod](nil) },
		"no Freshet store": func(c *view.Config[pod]) { c.Source = view.FromStore[pod](nil) },
	} {
		c := config(t, view.FromPoll(view.Poll[pod]{List: newInventory().list}))
		spoil(&c)
		_, err := view.New(c)
		require.ErrorContains(t, err, want)
	}
}
