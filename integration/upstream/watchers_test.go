package upstream

import (
	"bufio"
	"context"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/api"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

type countedTables struct {
	rest.TableConvertor
	rows atomic.Int64
}

func (c *countedTables) ConvertToTable(ctx context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	c.rows.Add(1)
	return c.TableConvertor.ConvertToTable(ctx, obj, options)
}

func TestWatchersBehindAHookGetUpstreamsBytesForUpstreamsWork(t *testing.T) {
	t.Parallel()
	const watchers, writes = 100, 5
	etcd := rig.Etcd(t, rig.New)
	client := fixture.Client(t, etcd.URL)
	pods := api.Resource{Kind: corev1.SchemeGroupVersion.WithKind("Pod")}
	hook := func(obj runtime.Object) {
		if pod, ok := obj.(*corev1.Pod); ok {
			pod.Labels["defaulted"] = "yes"
		}
	}
	write := func(i int) {
		pod := api.Pod(i, 0)
		_, err := client.Put(t.Context(), "/registry/pod/ns/"+pod.Name, runtime.EncodeOrDie(pods.Codec(), pod))
		require.NoError(t, err)
	}
	write(0)

	// open returns each watcher's first event, and what reads its next.
	open := func(decorator generic.StorageDecorator, accept string) (first []string, next []*bufio.Reader, tables *countedTables) {
		store, err := pods.Registry(t.Context(), decorator, etcd.URL, "/registry")
		require.NoError(t, err)
		t.Cleanup(store.Destroy)
		store.Decorator = hook
		tables = &countedTables{TableConvertor: store.TableConvertor}
		store.TableConvertor = tables
		mux := http.NewServeMux()
		pods.Mount(mux, store)
		server := httptest.NewServer(mux)
		t.Cleanup(server.Close)
		for range watchers {
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/pod?watch=true&resourceVersion=0", nil)
			require.NoError(t, err)
			req.Header.Set("Accept", accept)
			resp, err := server.Client().Do(req)
			require.NoError(t, err)
			t.Cleanup(func() { _ = resp.Body.Close() })
			next = append(next, bufio.NewReader(resp.Body))
		}
		return readEach(t, next), next, tables
	}
	const table = "application/json;as=Table;g=meta.k8s.io;v=v1"
	var pairs [][2][]*bufio.Reader
	var tables *countedTables
	for _, accept := range []string{runtime.ContentTypeJSON, table} {
		want, theirs, _ := open(registry.StorageWithCacher(), accept)
		got, ours, counted := open(freshet.Decorator(), accept)
		require.Equal(t, want, got)
		require.Contains(t, got[0], "defaulted")
		pairs, tables = append(pairs, [2][]*bufio.Reader{theirs, ours}), counted
	}
	initial := tables.rows.Load()
	for i := range writes {
		write(1 + i)
		for _, pair := range pairs {
			require.Equal(t, readEach(t, pair[0]), readEach(t, pair[1]))
		}
	}
	require.EqualValues(t, writes, tables.rows.Load()-initial)
}

func readEach(t *testing.T, watches []*bufio.Reader) (events []string) {
	for _, w := range watches {
		event, err := w.ReadString('\n')
		require.NoError(t, err)
		events = append(events, event)
	}
	return events
}
