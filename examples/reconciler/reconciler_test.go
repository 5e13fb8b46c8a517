package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	registry "sigs.k8s.io/controller-runtime/pkg/metrics"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/freshet-io/freshet/freshettest"
)

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	log.SetLogger(logr.Discard())
	m.Run()
}

func TestItGreets(t *testing.T) {
	requireGreeted(t, start(t, freshettest.StartEtcd(t)), "world")
}

// start runs the controller against a new server, until the test ends.
func start(t *testing.T, etcd *freshettest.Etcd) client.Client {
	server := etcd.StartServer(t, freshettest.ReadCRDs(t, "crd.yaml")...)
	mgr, err := newManager(server, manager.Options{
		Metrics:    metrics.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
	require.NoError(t, err)
	require.NoError(t, addGreeter(mgr))
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, mgr.Start(t.Context())) })
	t.Cleanup(running.Wait)
	return mgr.GetClient()
}

// requireGreeted creates a greeting, and waits for the controller to write its status.
func requireGreeted(t *testing.T, c client.Client, name string) {
	greeting := newGreeting()
	greeting.SetNamespace("default")
	greeting.SetName(name)
	require.NoError(t, unstructured.SetNestedField(greeting.Object, name, "spec", "name"))
	require.NoError(t, c.Create(t.Context(), greeting))
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		require.NoError(collect, c.Get(t.Context(), client.ObjectKeyFromObject(greeting), greeting))
		message, _, _ := unstructured.NestedString(greeting.Object, "status", "message")
		require.Equal(collect, "Hello, "+name, message)
	}, time.Minute, 10*time.Millisecond)
}

func TestItGreetsWithoutWatchList(t *testing.T) {
	requireGreeted(t, start(t, freshettest.StartEtcd(t, freshettest.WithoutWatchList())), "world")
}

func TestItOutlastsTroubleInEtcd(t *testing.T) {
	etcd := freshettest.StartEtcd(t)
	c := start(t, etcd)
	requireGreeted(t, c, "before")
	etcd.Compact(t)
	etcd.Restart(t)
	requireGreeted(t, c, "after")
}

// To see the metrics: go test -v -run Party
func TestItCountsAPartyAndShowsItsMetrics(t *testing.T) {
	c := start(t, freshettest.StartEtcd(t))
	const greetings, parties = 100, 20
	for i := range greetings {
		greeting := newGreeting()
		greeting.SetNamespace("default")
		greeting.SetName(fmt.Sprint("guest-", i))
		greeting.SetLabels(map[string]string{partyLabel: fmt.Sprint(i % parties)})
		require.NoError(t, c.Create(t.Context(), greeting))
	}
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		for i := range greetings {
			greeting := newGreeting()
			require.NoError(collect, c.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: fmt.Sprint("guest-", i)}, greeting))
			guests, _, _ := unstructured.NestedInt64(greeting.Object, "status", "guests")
			require.EqualValues(collect, greetings/parties, guests)
		}
	}, 3*time.Minute, 50*time.Millisecond)

	// A manager serves this at /metrics.
	page := httptest.NewRecorder()
	promhttp.HandlerFor(registry.Registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	shown := regexp.MustCompile("(?m)^freshet_informer_.*").FindAllString(page.Body.String(), -1)
	t.Log("\n" + strings.Join(shown, "\n"))
	require.Contains(t, shown, `freshet_informer_packed_objects{form="unstructured",group="example.com",kind="Greeting",version="v1"} 100`)
}

// BenchmarkStart times an etcd and a server, until the CRD can be used.
func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		freshettest.StartEtcd(b).StartServer(b, freshettest.ReadCRDs(b, "crd.yaml")...)
	}
}
