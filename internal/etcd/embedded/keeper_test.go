package embedded

import (
	"context"
	"fmt"
	"net/url"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver"
)

// small returns a member with the least quota.
func small(t *testing.T) *etcdserver.EtcdServer {
	member, err := Start(Config{Dir: t.TempDir(), Listen: url.URL{Scheme: "http", Host: "127.0.0.1:0"}, Quota: MinQuota, Volatile: true})
	require.NoError(t, err)
	t.Cleanup(member.Close)
	return member.Server
}

// rewrite commits at once, because only a commit changes the member's sizes.
func rewrite(t *testing.T, server *etcdserver.EtcdServer, key string, size int) {
	_, err := server.Put(t.Context(), &pb.PutRequest{Key: []byte(key), Value: make([]byte, size)})
	require.NoError(t, err)
	server.Backend().ForceCommit()
}

// crowded returns a member whose file is over nine tenths of its quota, without an alarm.
func crowded(t *testing.T, key func(i int) string) *etcdserver.EtcdServer {
	server := small(t)
	for i := 0; server.Backend().Size() <= MinQuota-MinQuota/10; i++ {
		rewrite(t, server, key(i), 128<<10)
	}
	return server
}

func TestAFileWithFreePagesShrinksBeforeAWriteFails(t *testing.T) {
	server := crowded(t, func(i int) string { return fmt.Sprint("key", i) })
	_, err := server.DeleteRange(t.Context(), &pb.DeleteRangeRequest{Key: []byte("key"), RangeEnd: []byte("kez")})
	require.NoError(t, err)
	keeper := NewKeeper(server, KeeperConfig{KeepHistory: true})
	_, err = server.Compact(t.Context(), &pb.CompactionRequest{Revision: server.KV().Rev(), Physical: true})
	require.NoError(t, err)

	require.Eventually(t, func() bool {
		// Pages count as free only after later commits.
		_, err := server.Put(t.Context(), &pb.PutRequest{Key: []byte("small")})
		return err == nil && keeper.Step(t.Context()) && server.Backend().Size() < MinQuota/10
	}, 30*time.Second, 20*time.Millisecond)
	require.NoError(t, keeper.Check())
}

func TestACompactionSparesTheNewerHalfAndAwaitsItsReaders(t *testing.T) {
	server := crowded(t, func(int) string { return "key" })
	revision := server.KV().Rev()
	var awaited []int64
	keeper := NewKeeper(server, KeeperConfig{AwaitReaders: func(_ context.Context, revision int64) {
		require.Less(t, server.KV().FirstRev(), revision, "the readers come first")
		awaited = append(awaited, revision)
	}})

	require.True(t, keeper.Step(t.Context()))
	require.Equal(t, []int64{revision - revision/2}, awaited)
	require.Equal(t, awaited[0], server.KV().FirstRev())
}

func TestSteadyRewritesUseHalfOfTheQuota(t *testing.T) {
	// etcd ends each commit's reader on another goroutine, and until then counts old pages as in use.
	// With one processor, a busy machine cannot hold that goroutine up while the writes go on.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const size = 64 << 10
	server := small(t)
	keeper := NewKeeper(server, KeeperConfig{AwaitReaders: func(context.Context, int64) {}})
	var peak int64
	for range 3 * MinQuota / size {
		rewrite(t, server, "key", size)
		peak = max(peak, server.Backend().SizeInUse())
		require.True(t, keeper.Step(t.Context()))
	}
	require.InDelta(t, 0.5, float64(peak)/MinQuota, 0.06)
}
