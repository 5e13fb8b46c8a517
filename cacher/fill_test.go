package cacher_test

import (
	"context"
	"fmt"
	"net/url"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/internal/etcd/embedded"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestAWatchThatOpensAsAFillEndsGetsEveryWriteFromDuringIt(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	client := fixture.Client(t, server)
	before := fixture.Load(t, client, []string{"old/held"}, "")
	slow := fixture.HoldValue("old/held")
	stored := fixture.Config(server)
	stored.Transformer = slow
	config := fixture.CacheConfig(fixture.Store(t, stored))
	// The cache takes the writes in only once the watch has got as far as it can without them.
	ids, watching := fixture.Names("ns", 1000), make(chan struct{})
	config.GetAttrs = func(obj runtime.Object) (labels.Set, fields.Set, error) {
		if obj.(*example.Pod).Namespace == "ns" {
			<-watching
		}
		return fixture.Attrs(obj)
	}
	cache, err := cacher.New(config)
	require.NoError(t, err)
	defer cache.Close()
	letIn := sync.OnceFunc(func() { close(watching) })
	defer letIn()
	defer slow.Release()

	<-slow.Held
	for _, id := range ids {
		fixture.Load(t, client, []string{id}, "")
	}
	fixture.Eventually(t, "the feed has read the writes", func() bool { return slow.Others.Load() == int64(len(ids)) })
	// The test passes without these pauses too. But a write that trails the fill would wake the watch, and hide a fault.
	time.Sleep(200 * time.Millisecond)
	slow.Release()
	fixture.Eventually(t, "the cache is ready", func() bool { return cache.ReadinessCheck() == nil })
	w := fixture.Watch(t, cache, fixture.At(version(before), ""))
	time.Sleep(200 * time.Millisecond)
	letIn()
	fixture.Expect(t, w, fixture.Prefixed("ADDED", ids)...)
}

// startLimitedEtcd starts one that refuses to send a response of over 16 MiB.
func startLimitedEtcd(t *testing.T, rangeStream bool) string {
	noRangeStream := func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		if info.FullMethod == pb.KV_RangeStream_FullMethodName && !rangeStream {
			return status.Error(codes.Unimplemented, "unknown method")
		}
		return handle(server, stream)
	}
	member, err := embedded.Start(embedded.Config{
		Dir: t.TempDir(), Listen: url.URL{Scheme: "http", Host: "127.0.0.1:0"}, Volatile: true,
		ServerOptions: []grpc.ServerOption{grpc.MaxSendMsgSize(16 << 20), grpc.ChainStreamInterceptor(noRangeStream)},
	})
	require.NoError(t, err)
	t.Cleanup(member.Close)
	return "http://" + member.Clients[0].Addr().String()
}

// unpadded stores a value with spaces after it. So it is large in etcd, and yet quick to decode.
type unpadded struct{ value.Transformer }

func (unpadded) TransformFromStorage(_ context.Context, data []byte, _ value.Context) ([]byte, bool, error) {
	return data[:strings.IndexByte(string(data[:1000]), '\n')], false, nil
}

func loadPadded(t *testing.T, server string, ids []string, size int) {
	client := fixture.Client(t, server)
	for _, id := range ids {
		put := fixture.PutOp(t, id, "")
		put.WithValueBytes(append(put.ValueBytes(), strings.Repeat(" ", size)...))
		_, err := client.Do(t.Context(), put)
		require.NoError(t, err)
	}
}

// etcd sizes a chunk by the one before it, so large values after small ones exceed the limit.
func TestAFillTurnsToPagesWhenALaterChunkIsRefused(t *testing.T) {
	t.Parallel()
	server := startLimitedEtcd(t, true)
	loadPadded(t, server, fixture.Names("a", 700), 1000)
	loadPadded(t, server, fixture.Names("b", 25), 900<<10)
	stored := fixture.Config(server)
	stored.Transformer = unpadded{}
	cache := fixture.Cache(t, fixture.CacheConfig(fixture.Store(t, stored)))
	require.Len(t, fixture.List(t, cache, fixture.At("0", "")).Items, 725)
}

func TestEveryPagedReadStaysUnderALimitOnResponses(t *testing.T) {
	t.Parallel()
	for count, size := range map[int]int{6000: 7 << 10, 55: 900 << 10} {
		t.Run(fmt.Sprint(count, " of ", size), func(t *testing.T) {
			server := startLimitedEtcd(t, false)
			client, ids := fixture.Client(t, server), fixture.Names("ns", count)
			loadPadded(t, server, ids, size)
			proxy := fixture.NewProxy(t, server)
			stored := fixture.Config(proxy.URL)
			stored.Transformer = unpadded{}
			store := fixture.Store(t, stored)
			config := fixture.CacheConfig(store)
			config.GroupResource.Resource = fixture.Unique(t)
			cache := fixture.Cache(t, config)
			require.Equal(t, ids, fixture.IDs(fixture.List(t, cache, fixture.At("0", ""))), "the fill")

			require.Equal(t, ids, fixture.IDs(fixture.List(t, store, fixture.At("", ""))), "a whole list")
			page := fixture.At("", "")
			page.Predicate.Limit = int64(count - 1)
			require.Equal(t, ids[:count-1], fixture.IDs(fixture.List(t, store, page)), "a large page")
			search := fixture.At("", "app=none")
			search.Predicate.Limit = 10
			require.Empty(t, fixture.List(t, store, search).Items, "a search for a page")
			stats, err := store.Stats(t.Context())
			require.NoError(t, err)
			require.EqualValues(t, count, stats.ObjectCount)

			// After a break, the values are compared before any event goes on.
			w := fixture.Watch(t, cache, fixture.At(fixture.List(t, cache, fixture.At("0", "")).ResourceVersion, ""))
			proxy.Cut()
			_, err = client.Delete(t.Context(), "/registry/pods/"+ids[0])
			require.NoError(t, err)
			proxy.Mend()
			fixture.Expect(t, w, "DELETED "+ids[0])
		})
	}
}

// It is not parallel, because it counts the goroutines of the whole process.
func TestAnIdleResourceKeepsNoWorkers(t *testing.T) {
	workers := func() int {
		var stacks strings.Builder
		require.NoError(t, pprof.Lookup("goroutine").WriteTo(&stacks, 2))
		return strings.Count(stacks.String(), "etcd3.(*workers)")
	}
	server := fixture.Etcd(t, 0)
	slow := fixture.HoldValue("ns/held")
	stored := fixture.Config(server)
	stored.Transformer = slow
	cache := fixture.Cache(t, fixture.CacheConfig(fixture.Store(t, stored)))
	w := fixture.Watch(t, cache, fixture.At("0", ""))
	fixture.Load(t, fixture.Client(t, server), []string{"ns/held"}, "")
	<-slow.Held
	busy := workers()
	slow.Release()
	require.Positive(t, busy, "the count must see a worker")
	fixture.Expect(t, w, "ADDED ns/held")
	fixture.Eventually(t, "no worker is left", func() bool { return workers() == 0 })
}
