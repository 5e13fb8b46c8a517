package etcd3_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/apis/example"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestRequestsCarryTheirLatencies(t *testing.T) {
	t.Parallel()
	store := fixture.Store(t, fixture.Config(fixture.Etcd(t, 0)))
	fixture.Put(t, store, "ns/a", "")
	ctx := apirequest.WithLatencyTrackers(t.Context())
	require.NoError(t, store.Get(ctx, "/pods/ns/a", apistorage.GetOptions{}, &example.Pod{}))
	annotations := apirequest.AuditAnnotationsFromLatencyTrackers(ctx)
	require.Contains(t, annotations, "apiserver.latency.k8s.io/etcd")
	require.Contains(t, annotations, "apiserver.latency.k8s.io/decode-response-object")
}

func TestARevokedLeaseIsReplaced(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	client := fixture.Client(t, server)
	store := fixture.Store(t, fixture.Config(server))
	for i := range 2 {
		id := fmt.Sprint("ns/p", i)
		require.NoError(t, store.Create(context.Background(), "/pods/"+id, fixture.Pod(id, ""), nil, 3600))
		stored, err := client.KV.Get(t.Context(), "/registry/pods/"+id)
		require.NoError(t, err)
		_, err = client.Revoke(t.Context(), clientv3.LeaseID(stored.Kvs[0].Lease))
		require.NoError(t, err)
	}
	require.Empty(t, fixture.List(t, store, fixture.At("", "")).Items)
}

func TestAnUncachedWatchOutlastsACutConnection(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	proxy := fixture.NewProxy(t, server)
	direct := fixture.Store(t, fixture.Config(server))
	proxied := fixture.Store(t, fixture.Config(proxy.URL))
	w := fixture.Watch(t, proxied, fixture.WatchList(""))
	fixture.Expect(t, w, "END")
	fixture.Put(t, direct, "ns/a", "")
	fixture.Expect(t, w, "ADDED ns/a")
	require.Positive(t, proxy.Connections())
	proxy.Cut()
	fixture.Eventually(t, "the watch is cut off", func() bool { return proxy.Connections() == 0 })
	fixture.Delete(t, direct, "ns/a")
	require.Empty(t, w.ResultChan(), "the deletion must fall into the break")
	proxy.Mend()
	fixture.Put(t, direct, "ns/b", "")
	fixture.Expect(t, w, "DELETED ns/a", "ADDED ns/b")
}
