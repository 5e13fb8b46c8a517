package clients

// This file changes a CRD so that its objects get a default, which no event tells of.

import (
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// balancer sends each new request to the replica that the test has chosen.
type balancer struct {
	chosen atomic.Pointer[rig.Server]
	// held keeps new requests waiting.
	held sync.RWMutex
}

func (b *balancer) config() *rest.Config {
	return &rest.Config{Host: "https://127.0.0.1:0", Transport: fixture.RoundTripper(func(req *http.Request) (*http.Response, error) {
		b.held.RLock()
		config := b.chosen.Load().Config
		b.held.RUnlock()
		host, err := url.Parse(config.Host)
		if err != nil {
			return nil, err
		}
		transport, err := rest.TransportFor(config)
		if err != nil {
			return nil, err
		}
		req = req.Clone(req.Context())
		req.URL.Host, req.Host = host.Host, host.Host
		return transport.RoundTrip(req)
	})}
}

func addDefault(t *testing.T, server *rig.Server) {
	const add = `{"op":"add","path":"/spec/versions/%d/schema/openAPIV3Schema/properties/tier","value":{"type":"string","default":"basic"}}`
	patch := fmt.Sprintf("["+add+","+add+"]", 0, 1)
	_, err := server.Client.Resource(rig.CRDs).Patch(t.Context(), "widgets.example.com", types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
	require.NoError(t, err)
}

func awaitDefaults(t *testing.T, store cache.Store, count int) {
	fixture.Eventually(t, "the informer has each default", func() bool {
		defaulted := 0
		for _, widget := range store.List() {
			if widget.(*unstructured.Unstructured).Object["tier"] == "basic" {
				defaulted++
			}
		}
		return defaulted == count
	})
}

func TestAnInformerListsAgainWhenItsCRDChanges(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(t *testing.T, clients *balancer, replica func() *rig.Server) (created int){
		"on the same replica": func(t *testing.T, clients *balancer, _ func() *rig.Server) int {
			addDefault(t, clients.chosen.Load())
			return 0
		},
		"on one that had not served the resource": func(t *testing.T, clients *balancer, replica func() *rig.Server) int {
			addDefault(t, clients.chosen.Swap(replica()))
			return 0
		},
		"on one that was down during the change": func(t *testing.T, clients *balancer, replica func() *rig.Server) int {
			// Each refused request would double the informer's pause, for as long as the machine takes to start two replicas.
			clients.held.Lock()
			defer clients.held.Unlock()
			clients.chosen.Load().Kill()
			other := replica()
			addDefault(t, other)
			other.Kill()
			clients.chosen.Store(replica())
			return 0
		},
		// The old store serves its watches for another second, and so takes them past the change.
		"after an event from the old store": func(t *testing.T, clients *balancer, replica func() *rig.Server) int {
			old := clients.chosen.Swap(replica())
			widgets := old.Widgets(t)
			addDefault(t, old)
			rig.Create(t, widgets, "during")
			return 1
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			etcd := rig.Etcd(t, rig.New)
			replica := func() *rig.Server { return rig.Serve(t, t.TempDir(), "--etcd-servers", etcd.URL) }
			var clients balancer
			clients.chosen.Store(replica())
			widgets := clients.chosen.Load().InstallWidgets(t)
			rig.Create(t, widgets, "a", "b", "c", "d")
			store := inform(t, clients.config(), rig.Widgets)
			// After a short watch without events, client-go would list again in any case.
			rig.Create(t, widgets, "e")
			fixture.Eventually(t, "the informer has had an event", func() bool { return len(store.ListKeys()) == 5 })
			created := change(t, &clients, replica)
			awaitDefaults(t, store, 5+created)
		})
	}
}

func TestAWatchFromAfterTheChangeOfItsCRDStillCatchesUp(t *testing.T) {
	t.Parallel()
	etcd := rig.Etcd(t, rig.New)
	first := rig.Serve(t, t.TempDir(), "--etcd-servers", etcd.URL)
	widgets := first.InstallWidgets(t)
	create := func(name string) metav1.ListOptions {
		created, err := widgets.Create(t.Context(), rig.Widget(name), metav1.CreateOptions{})
		require.NoError(t, err)
		return metav1.ListOptions{ResourceVersion: created.GetResourceVersion()}
	}
	before := create("before")
	addDefault(t, first)
	after := create("after")
	create("missed")
	first.Kill()

	widgets = rig.Serve(t, t.TempDir(), "--etcd-servers", etcd.URL).Widgets(t)
	for want, from := range map[string]metav1.ListOptions{"ERROR 410": before, "ADDED default/missed": after} {
		w, err := widgets.Watch(t.Context(), from)
		require.NoError(t, err)
		fixture.Expect(t, w, want)
		w.Stop()
	}
}
