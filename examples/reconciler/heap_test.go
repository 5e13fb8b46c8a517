package main

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/freshet-io/freshet/freshettest"
)

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // A sync.Pool keeps its contents through one collection.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// cacheHeap is what a manager's cache holds for the greetings. The server shares this process, so the
// figure is what emptying the cache frees: that takes a moment, in which the server's heap stays as it is.
func cacheHeap(t *testing.T, server *rest.Config, greetings int, construct func(*rest.Config, manager.Options) (manager.Manager, error)) int64 {
	mgr, err := construct(server, manager.Options{Metrics: metrics.Options{BindAddress: "0"}})
	require.NoError(t, err)
	informer, err := mgr.GetCache().GetInformer(t.Context(), newGreeting())
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, mgr.Start(ctx)) })
	require.True(t, mgr.GetCache().WaitForCacheSync(ctx))
	stop()
	running.Wait()

	store := informer.(toolscache.SharedInformer).GetStore()
	require.Len(t, store.ListKeys(), greetings)
	full := liveHeap()
	require.NoError(t, store.Replace(nil, ""))
	freed := full - liveHeap()
	runtime.KeepAlive(mgr)
	return freed
}

func TestItsCacheTakesAFifthOfTheHeap(t *testing.T) {
	const greetings = 300
	server := freshettest.StartEtcd(t).StartServer(t, freshettest.ReadCRDs(t, "crd.yaml")...)
	c, err := client.New(server, client.Options{})
	require.NoError(t, err)
	for i := range greetings {
		greeting := newGreeting()
		greeting.SetNamespace("default")
		greeting.SetName(fmt.Sprint("greeting-", i))
		labels := map[string]string{}
		for l := range 100 {
			labels[fmt.Sprint("example.com/label-", l)] = fmt.Sprint("value-", i/10)
		}
		greeting.SetLabels(labels)
		require.NoError(t, c.Create(t.Context(), greeting))
	}
	ordinary, packed := cacheHeap(t, server, greetings, manager.New), cacheHeap(t, server, greetings, newManager)
	t.Logf("ordinary: %d bytes; packed: %d", ordinary, packed)
	require.Positive(t, ordinary)
	require.Less(t, packed, ordinary/5)
}
