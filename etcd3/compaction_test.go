package etcd3_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

const compactKey = "compact_rev_key"

func expectCompaction(t *testing.T, client *kubernetes.Client) {
	t.Helper()
	revision := fixture.Touch(t, client)
	fixture.Eventually(t, "etcd is compacted", func() bool {
		_, err := client.KV.Get(t.Context(), "any", clientv3.WithRev(revision))
		return errors.Is(err, rpctypes.ErrCompacted)
	})
}

func TestCompactionOutlastsAnyValueOfItsKey(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	client := fixture.Client(t, server)
	config := fixture.Config(server)
	config.CompactionInterval = 20 * time.Millisecond
	fixture.Store(t, config)
	for _, op := range []clientv3.Op{clientv3.OpPut(compactKey, "garbage"), clientv3.OpDelete(compactKey), clientv3.OpPut(compactKey, "99999")} {
		expectCompaction(t, client)
		_, err := client.Do(t.Context(), op)
		require.NoError(t, err)
	}
	expectCompaction(t, client)
}

func TestCompactionForgetsWhatARestoreTookBack(t *testing.T) {
	t.Parallel()
	lost, restored := fixture.Etcd(t, 0), fixture.Etcd(t, 0)
	lostClient, restoredClient := fixture.Client(t, lost), fixture.Client(t, restored)
	for range 100 {
		fixture.Touch(t, lostClient)
	}
	proxy := fixture.NewProxy(t, lost)
	config := fixture.Config(proxy.URL)
	config.CompactionInterval = 50 * time.Millisecond
	store := fixture.Store(t, config)
	fixture.Eventually(t, "a compaction is announced", func() bool { return store.CompactRevision() > 100 })
	proxy.Cut()

	// The key gets the version that the store remembers, so its next claim would succeed.
	stored, err := lostClient.KV.Get(t.Context(), compactKey)
	require.NoError(t, err)
	for range stored.Kvs[0].Version {
		_, err = restoredClient.Put(t.Context(), compactKey, "0")
		require.NoError(t, err)
	}
	announcements := restoredClient.Watch(t.Context(), compactKey, clientv3.WithRev(fixture.Touch(t, restoredClient)))
	proxy.Aim(restored)
	proxy.Mend()
	first := (<-announcements).Events[0].Kv
	require.Less(t, fixture.Revision(t, string(first.Value)), first.ModRevision)
	fixture.Eventually(t, "the lost compaction is forgotten", func() bool { return store.CompactRevision() < 100 })
	expectCompaction(t, restoredClient)
}

func TestAnImpossibleCompactionIsNotBelieved(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	client := fixture.Client(t, server)
	store := fixture.Store(t, fixture.Config(server))
	for _, value := range []string{"", "garbage", "-5", "1000", "99999999999999999999"} {
		fixture.Compact(t, client, fixture.Touch(t, client), store)
		_, err := client.Put(t.Context(), compactKey, value)
		require.NoError(t, err)
		fixture.Eventually(t, fmt.Sprintf("%q counts as no compaction", value), func() bool { return store.CompactRevision() == 0 })
	}
}
