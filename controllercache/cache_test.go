package controllercache_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/flowcontrol"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/freshet-io/freshet/controllercache"
	"github.com/freshet-io/freshet/freshettest"
	"github.com/freshet-io/freshet/informer"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// widgets are more than a page.
const widgets = 520

var typed = forms[0]

// addWidgets gives each owner ten, in one of two namespaces.
func (s server) addWidgets(t *testing.T) {
	for i := range widgets {
		owner := i / 10
		require.NoError(t, s.client.Create(t.Context(), newObject("Widget", []string{"a", "b"}[owner%2], fmt.Sprint("n", i), map[string]string{"owner": fmt.Sprint(owner)}, 300)))
	}
}

// metric returns one of the typed widgets, or -1 if that is missing.
func metric(t require.TestingT, name string) int {
	families, err := metrics.Registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		for _, one := range family.GetMetric() {
			var values []string
			for _, label := range one.GetLabel() {
				values = append(values, label.GetName()+"="+label.GetValue())
			}
			if family.GetName() == "freshet_informer_"+name && fmt.Sprint(values) == "[form=typed group=example.com kind=Widget version=v1]" {
				return int(one.GetGauge().GetValue() + one.GetCounter().GetValue())
			}
		}
	}
	return -1
}

func TestAListUnpacksOnlyItsMatches(t *testing.T) {
	s := startServer(t)
	s.addWidgets(t)
	c, err := controllercache.New(s.config, cache.Options{Scheme: newScheme(), DefaultNamespaces: map[string]cache.Config{"a": {}, "b": {}}})
	require.NoError(t, err)
	require.NoError(t, c.IndexField(t.Context(), typed.object(), "all", func(client.Object) []string { return []string{"yes"} }))
	start(t, c)
	require.Equal(t, widgets, metric(t, "objects"))
	require.Equal(t, widgets, metric(t, "packed_objects"))
	require.Positive(t, metric(t, "packed_bytes"))
	require.Zero(t, metric(t, "decoded_copies"))

	for name, options := range map[string][]client.ListOption{
		"by label":           {client.MatchingLabels{"owner": "1"}},
		"in a namespace":     {client.MatchingLabels{"owner": "2"}, client.InNamespace("a")},
		"by label and field": {client.MatchingLabels{"owner": "3"}, client.MatchingFields{"all": "yes"}},
	} {
		fixture.LiveHeap()
		before, list := metric(t, "unpackings_total"), typed.list()
		require.NoError(t, c.List(t.Context(), list, options...))
		require.Equal(t, 10, meta.LenList(list), name)
		require.Equal(t, before+10, metric(t, "unpackings_total"), name)
	}
	before := metric(t, "unpackings_total")
	require.NoError(t, c.List(t.Context(), typed.list(), client.Limit(3)))
	require.LessOrEqual(t, metric(t, "unpackings_total"), before+3)

	require.NoError(t, c.RemoveInformer(t.Context(), typed.object()))
	require.EventuallyWithT(t, func(t *assert.CollectT) { require.Equal(t, -1, metric(t, "objects")) }, time.Minute, 10*time.Millisecond)
}

func TestAListFromAServerWithoutWatchListIsSplit(t *testing.T) {
	s := startServer(t, freshettest.WithoutWatchList())
	s.addWidgets(t)
	var requests atomic.Int64
	s.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return fixture.RoundTripper(func(req *http.Request) (*http.Response, error) {
			if req.URL.Query().Has("limit") {
				requests.Add(1)
			}
			return next.RoundTrip(req)
		})
	})
	// A manager gives its cache a client.
	ofManager, err := rest.HTTPClientFor(s.config)
	require.NoError(t, err)
	// partsWith counts them by their turns at the rate limiter.
	partsWith := func(options cache.Options) int64 {
		limiter := &countingLimiter{RateLimiter: flowcontrol.NewFakeAlwaysRateLimiter()}
		config := rest.CopyConfig(s.config)
		config.RateLimiter = limiter
		options.Scheme, options.Mapper = newScheme(), s.client.RESTMapper()
		c, err := controllercache.New(config, options)
		require.NoError(t, err)
		start(t, c)
		list := typed.list()
		require.NoError(t, c.List(t.Context(), list))
		require.Equal(t, widgets, meta.LenList(list))
		require.EqualValues(t, 1, requests.Swap(0))
		return limiter.turns.Load()
	}
	whole := partsWith(cache.Options{NewInformer: informer.New})
	require.Equal(t, whole+1, partsWith(cache.Options{}))
	require.Equal(t, whole+1, partsWith(cache.Options{HTTPClient: ofManager}))
}

type countingLimiter struct {
	flowcontrol.RateLimiter
	turns atomic.Int64
}

func (l *countingLimiter) Wait(context.Context) error {
	l.turns.Add(1)
	return nil
}

// hidingInformer is an author's own, whose indexer shows nothing.
type hidingInformer struct{ toolscache.SharedIndexInformer }

func (hidingInformer) GetIndexer() toolscache.Indexer {
	return toolscache.NewIndexer(toolscache.MetaNamespaceKeyFunc, toolscache.Indexers{})
}

func TestAnAuthorsOwnInformerIsReadAndHandedOut(t *testing.T) {
	s := startServer(t)
	require.NoError(t, s.client.Create(t.Context(), newObject("Widget", "a", "one", map[string]string{"owner": "1"}, 300)))
	options := cache.Options{Scheme: newScheme()}
	options.NewInformer = func(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		return hidingInformer{informer.New(source, example, resync, indexers)}
	}
	for _, newCache := range []cache.NewCacheFunc{cache.New, controllercache.New} {
		c, err := newCache(s.config, options)
		require.NoError(t, err)
		start(t, c)
		list := typed.list()
		require.NoError(t, c.List(t.Context(), list, client.MatchingLabels{"owner": "1"}))
		require.Zero(t, meta.LenList(list))
		byObject, err := c.GetInformer(t.Context(), typed.object())
		require.NoError(t, err)
		require.IsType(t, hidingInformer{}, byObject)
		byKind, err := c.GetInformerForKind(t.Context(), version.WithKind("Widget"))
		require.NoError(t, err)
		require.IsType(t, hidingInformer{}, byKind)
	}
}

func TestAScrapeLetsAnIndexFunctionStartAnotherInformer(t *testing.T) {
	s := startServer(t)
	require.NoError(t, s.client.Create(t.Context(), newObject("Widget", "a", "one", nil, 300)))
	c, err := controllercache.New(s.config, cache.Options{Scheme: newScheme()})
	require.NoError(t, err)
	start(t, c)
	require.NoError(t, c.List(t.Context(), typed.list()))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var scrape sync.WaitGroup
	defer scrape.Wait()
	require.NoError(t, c.IndexField(ctx, typed.object(), "zones", func(client.Object) []string {
		scrape.Go(func() { _, _ = metrics.Registry.Gather() })
		time.Sleep(200 * time.Millisecond) // By then the scrape waits for this store.
		assert.NoError(t, c.List(ctx, form{"Zone", "unstructured"}.list()))
		return nil
	}))
}
