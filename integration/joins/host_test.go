// Package joins tests joined views behind a load balancer, against a model of their host.
package joins

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/v3/kubernetes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/freshettest"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/integration/stock"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestMain(m *testing.M) {
	fixture.Quiet()
	m.Run()
}

type object = unstructured.Unstructured

// kind is one of a host's resources. Each has the widgets' schema.
type kind string

const (
	widget    kind = "Widget"
	setting   kind = "Setting"
	part      kind = "Part"
	binding   kind = "Binding"
	inventory kind = "Stock"
)

var kinds = []kind{widget, setting, part, binding, inventory}

func (k kind) resource() schema.GroupVersionResource {
	return rig.Widgets.GroupVersion().WithResource(strings.ToLower(string(k)) + "s")
}

// host is a real API, and the record of each write to it.
type host struct {
	t      *testing.T
	config *rest.Config
	client *dynamic.DynamicClient
	etcd   *kubernetes.Client
	// latest is the revision of the last write that has been recorded.
	latest atomic.Int64

	// mu is held from the start of a write until that is in the history.
	mu      sync.Mutex
	history history
}

// startStockHost runs on upstream's storage.
func startStockHost(t *testing.T) *host {
	etcd := freshettest.StartEtcd(t)
	return newHost(t, stock.Start(t, etcd.URL()), etcd.URL())
}

func startFreshetHost(t *testing.T, opts ...freshettest.Option) *host {
	etcd := freshettest.StartEtcd(t, opts...)
	return newHost(t, etcd.StartServer(t), etcd.URL())
}

func newHost(t *testing.T, config *rest.Config, etcdURL string) *host {
	h := &host{t: t, config: config, client: dynamic.NewForConfigOrDie(config), etcd: fixture.Client(t, etcdURL)}
	for _, k := range kinds {
		crd, err := rig.WidgetCRD()
		require.NoError(t, err)
		crd.SetName(k.resource().GroupResource().String())
		require.NoError(t, unstructured.SetNestedStringMap(crd.Object, map[string]string{"kind": string(k), "plural": k.resource().Resource}, "spec", "names"))
		_, err = h.client.Resource(rig.CRDs).Create(t.Context(), crd, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	for _, k := range kinds {
		fixture.Eventually(t, string(k)+" is served", func() bool {
			_, err := h.of(k).List(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
			return err == nil
		})
	}
	return h
}

func (h *host) of(k kind) dynamic.ResourceInterface {
	return h.client.Resource(k.resource()).Namespace("ns")
}

func (h *host) revision() int64 {
	response, err := h.etcd.KV.Get(h.t.Context(), "/none")
	require.NoError(h.t, err)
	return response.Header.Revision
}

// record makes a change to one object, by any way, and adds the result to the history.
func (h *host) record(k kind, name string, change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
	w := write{kind: k, name: name}
	if current, err := h.of(k).Get(h.t.Context(), name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		w.revision, w.deleted = h.revision(), true
	} else {
		require.NoError(h.t, err)
		w.revision, w.labels = revisionOf(h.t, current), current.GetLabels()
	}
	if w.revision > h.latest.Load() {
		h.history = append(h.history, w)
		h.latest.Store(w.revision)
	}
}

// past waits for a write that is under way, as an answer may already show that write.
func (h *host) past() history {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.history
}

func parseLabels(text string) map[string]string { return fixture.Pod("", text).Labels }

// put creates or relabels an object.
func (h *host) put(k kind, name, withLabels string) {
	h.record(k, name, func() {
		obj, err := h.of(k).Get(h.t.Context(), name, metav1.GetOptions{})
		if err == nil {
			obj.SetLabels(parseLabels(withLabels))
			_, err = h.of(k).Update(h.t.Context(), obj, metav1.UpdateOptions{})
		} else {
			obj = rig.Widget(name)
			obj.SetKind(string(k))
			obj.SetLabels(parseLabels(withLabels))
			_, err = h.of(k).Create(h.t.Context(), obj, metav1.CreateOptions{})
		}
		require.NoError(h.t, err)
	})
}

func (h *host) remove(k kind, name string) {
	h.record(k, name, func() {
		err := h.of(k).Delete(h.t.Context(), name, metav1.DeleteOptions{})
		require.True(h.t, err == nil || apierrors.IsNotFound(err), "%v", err)
	})
}

// load stores so many objects straight in a stock host's etcd, past the history.
func (h *host) load(k kind, count int, numbered func(i int) (name, withLabels string)) {
	for i := range count {
		name, withLabels := numbered(i)
		obj := rig.Widget(name)
		obj.SetKind(string(k))
		obj.SetNamespace("ns")
		obj.SetUID(types.UID(name))
		obj.SetLabels(parseLabels(withLabels))
		text, err := obj.MarshalJSON()
		require.NoError(h.t, err)
		_, err = h.etcd.Put(h.t.Context(), "/registry/example.com/"+k.resource().Resource+"/ns/"+name, string(text))
		require.NoError(h.t, err)
	}
}

// touch writes to no source, as the renewal of a lease does.
func (h *host) touch() {
	h.mu.Lock()
	defer h.mu.Unlock()
	fixture.Touch(h.t, h.etcd)
}

func revisionOf(t *testing.T, obj interface{ GetResourceVersion() string }) int64 {
	return fixture.Revision(t, obj.GetResourceVersion())
}
