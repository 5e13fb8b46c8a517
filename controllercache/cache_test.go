package controllercache_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/freshet-io/freshet/controllercache"
	"github.com/freshet-io/freshet/freshettest"
	"github.com/freshet-io/freshet/informer"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

const widgets = 400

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
	var requests, parts atomic.Int64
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
	for _, httpClient := range []*http.Client{nil, ofManager} {
		options := cache.Options{Scheme: newScheme(), HTTPClient: httpClient}
		options.NewInformer = func(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			return informer.New(countingLists(source, &parts), example, resync, indexers)
		}
		c, err := controllercache.New(s.config, options)
		require.NoError(t, err)
		start(t, c)
		list := typed.list()
		require.NoError(t, c.List(t.Context(), list))
		require.Equal(t, widgets, meta.LenList(list))
		require.EqualValues(t, 1, requests.Swap(0))
		require.Greater(t, parts.Swap(0), int64(1))
	}
}

func countingLists(source toolscache.ListerWatcher, calls *atomic.Int64) toolscache.ListerWatcher {
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			calls.Add(1)
			return toolscache.ToListerWithContext(source).ListWithContext(ctx, options)
		},
		WatchFuncWithContext: toolscache.ToWatcherWithContext(source).WatchWithContext,
	}
}
