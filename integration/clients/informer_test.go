package clients

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// requests records the kinds of read that clients make of one resource.
type requests struct {
	mu    sync.Mutex
	kinds []string
}

func record(config *rest.Config, resource schema.GroupVersionResource) (*rest.Config, *requests) {
	config = rest.CopyConfig(config)
	r := &requests{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return fixture.RoundTripper(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/apis/"+resource.GroupVersion().String()+"/"+resource.Resource {
				r.add(req)
			}
			return next.RoundTrip(req)
		})
	})
	return config, r
}

func (r *requests) add(req *http.Request) {
	kind := "list"
	if query := req.URL.Query(); query.Get("sendInitialEvents") == "true" {
		kind = "watch-list"
	} else if query.Has("watch") {
		kind = "watch"
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kinds = append(r.kinds, kind)
}

func (r *requests) seen() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.kinds)
}

// inform returns the store of an informer that has synced.
func inform(t *testing.T, config *rest.Config, resource schema.GroupVersionResource) cache.Store {
	informer := dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(config), resource, "", 0, nil, nil).Informer()
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(t.Context()) })
	t.Cleanup(running.Wait)
	fixture.Eventually(t, "the informer has synced", informer.HasSynced)
	return informer.GetStore()
}

// onBothEtcds runs a test against "freshet serve" with the widgets a and b.
// reads are the requests by which a client should sync there.
func onBothEtcds(t *testing.T, test func(t *testing.T, server *rig.Server, reads []string)) {
	for version, reads := range map[string][]string{rig.New: {"watch-list"}, rig.Old: {"watch-list", "list", "watch"}} {
		t.Run(version, func(t *testing.T) {
			etcd := rig.Etcd(t, version)
			server := rig.Serve(t, t.TempDir(), "--etcd-servers", etcd.URL)
			widgets := server.InstallWidgets(t)
			rig.Create(t, widgets, "a", "b")
			fixture.Touch(t, fixture.Client(t, etcd.URL)) // The cache must ask etcd to learn of this revision.
			test(t, server, reads)
			require.Equal(t, version == rig.New, etcd.ProgressRequests(t) > 0, "whether etcd got a progress request")
		})
	}
}

func TestInformer(t *testing.T) {
	t.Parallel()
	onBothEtcds(t, func(t *testing.T, server *rig.Server, reads []string) {
		config, requests := record(server.Config, rig.Widgets)
		store := inform(t, config, rig.Widgets)
		rig.Create(t, server.Widgets(t), "c")
		fixture.Eventually(t, "the new widget is seen", func() bool { return slices.Contains(store.ListKeys(), "default/c") })
		require.ElementsMatch(t, []string{"default/a", "default/b", "default/c"}, store.ListKeys())
		require.Equal(t, reads, requests.seen())
	})
}

// An edit replaces the CRD's stores, and the old and the new overlap for a while.
func TestAnInformerOutlastsAnEditOfItsCRD(t *testing.T) {
	t.Parallel()
	server := rig.Serve(t, t.TempDir())
	widgets := server.InstallWidgets(t)
	store := inform(t, server.Config, rig.Widgets)
	_, err := server.Client.Resource(rig.CRDs).Patch(t.Context(), "widgets.example.com", types.MergePatchType,
		[]byte(`{"spec":{"names":{"shortNames":["wd"]}}}`), metav1.PatchOptions{})
	require.NoError(t, err)
	rig.Create(t, widgets, "during")
	fixture.Eventually(t, "only the new caches are left, one for each version", func() bool {
		_, metrics := get(t, server.Config, "/metrics")
		const labels = `{group="example.com",resource="widgets"`
		return strings.Contains(metrics, "freshet_watchers"+labels+"} 1\n") &&
			strings.Contains(metrics, "freshet_watch_progress_capability"+labels+`,state="supported"} 2`+"\n") &&
			!strings.Contains(metrics, "apiserver_watch_cache_initializations_total"+labels+"} 2\n")
	})
	rig.Create(t, widgets, "after")
	fixture.Eventually(t, "both widgets are seen", func() bool { return len(store.ListKeys()) == 2 })
}
