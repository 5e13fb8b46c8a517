package embedded

import (
	"context"
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver"
)

// crowded returns a member whose file is over nine tenths of its quota, without an alarm.
func crowded(t *testing.T, key func(i int) string) *etcdserver.EtcdServer {
	member, err := Start(Config{Dir: t.TempDir(), Listen: url.URL{Scheme: "http", Host: "127.0.0.1:0"}, Quota: MinQuota, Volatile: true})
	require.NoError(t, err)
	t.Cleanup(member.Close)
	server := member.Server
	for i := 0; server.Backend().Size() <= MinQuota-MinQuota/10; i++ {
		_, err := server.Put(t.Context(), &pb.PutRequest{Key: []byte(key(i)), Value: make([]byte, 128<<10)})
		require.NoError(t, err)
		server.Backend().ForceCommit()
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
		return err == nil && keeper.Turn(t.Context()) && server.Backend().Size() < MinQuota/10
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

	require.True(t, keeper.Turn(t.Context()))
	require.Equal(t, []int64{revision - revision/2}, awaited)
	require.Equal(t, awaited[0], server.KV().FirstRev())
}
