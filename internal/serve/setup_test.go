package serve_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/kube"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/serve"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }

var (
	supported   = feature.Status{State: feature.Supported}
	unsupported = feature.Status{State: feature.Unsupported, Reason: "it is too old"}
)

// world is a server on a source in memory, in a bubble with a clock of its own.
type world struct {
	*serve.Server
	*memory
	t        *testing.T
	resource schema.GroupResource
	config   serve.Config
	features feature.Checker
}

// inBubble runs a test on a source that is supported. The test starts the server.
func inBubble(t *testing.T, test func(*testing.T, *world)) {
	name := fixture.Unique(t)
	synctest.Test(t, func(t *testing.T) {
		w := &world{memory: newMemory(), t: t, resource: schema.GroupResource{Resource: name}}
		w.features.SetRequestWatchProgress(supported)
		w.config.New = fixture.NewPod
		w.config.Cache = cache.Config{Source: w.memory, Features: &w.features, ResourcePrefix: "/pods", GetAttrs: fixture.Attrs, Gates: kube.ReadGates()}
		test(t, w)
	})
}

// start returns once the server has done all that takes no time.
func (w *world) start() {
	w.config.Cache.Metrics = monitor.Open(w.resource)
	w.Server = serve.New(w.config)
	w.t.Cleanup(w.Close)
	synctest.Wait()
}

func (w *world) GetList(ctx context.Context, key string, opts apistorage.ListOptions, list runtime.Object) error {
	return w.List(ctx, serve.Query{Key: key, ListOptions: opts}, list)
}

func (w *world) Watch(ctx context.Context, key string, opts apistorage.ListOptions) (watch.Interface, error) {
	return w.Server.Watch(ctx, serve.Query{Key: key, ListOptions: opts})
}

// pass lets time go by, and all that is due by then happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// took returns how long f takes on the bubble's clock.
func took(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began)
}

func (w *world) tryList(opts apistorage.ListOptions) (*example.PodList, error) {
	list := &example.PodList{}
	return list, w.GetList(w.t.Context(), "/pods", opts, list)
}

func (w *world) list(opts apistorage.ListOptions) []string {
	w.t.Helper()
	list, err := w.tryList(opts)
	require.NoError(w.t, err)
	return fixture.IDs(list)
}

func (w *world) watch(opts apistorage.ListOptions) watch.Interface {
	return w.watchIn(w.t.Context(), opts)
}

func (w *world) watchIn(ctx context.Context, opts apistorage.ListOptions) watch.Interface {
	w.t.Helper()
	events, err := w.Watch(ctx, "/pods", opts)
	require.NoError(w.t, err)
	w.t.Cleanup(events.Stop)
	return events
}

func (w *world) metric(name string, with ...string) int {
	synctest.Wait()
	return int(fixture.Metric(w.t, name, append(with, "resource="+w.resource.Resource)...))
}

// drain returns every event that a watch has for its client now.
func drain(events watch.Interface) (described []string) {
	for {
		synctest.Wait()
		select {
		case event, open := <-events.ResultChan():
			described = append(described, fixture.Describe(event))
			if !open {
				return described
			}
		default:
			return described
		}
	}
}

func withBookmarks(opts apistorage.ListOptions) apistorage.ListOptions {
	opts.Predicate.AllowWatchBookmarks = true
	return opts
}

func exactly(resourceVersion string) apistorage.ListOptions {
	opts := fixture.At(resourceVersion, "")
	opts.ResourceVersionMatch = metav1.ResourceVersionMatchExact
	return opts
}

var latest = fixture.At("", "")
