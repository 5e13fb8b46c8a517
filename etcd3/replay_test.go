package etcd3_test

import (
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/storage"
)

// replay reads one to its end, and leaves it open.
func replay(t *testing.T, store *etcd3.Store, after, until int64) (_ storage.Feed, revisions []storage.Revision, _ error) {
	feed, err := store.Follow(t.Context(), allPods, storage.FeedOptions{After: after, Until: until, Previous: true})
	if err != nil {
		return nil, nil, err
	}
	t.Cleanup(feed.Close)
	for some := range feed.Revisions() {
		revisions = append(revisions, slices.DeleteFunc(some, func(r storage.Revision) bool { return len(r.Changes) == 0 })...)
	}
	return feed, revisions, feed.Err()
}

// putLarge writes pods with so many bytes each, in one revision.
func putLarge(t *testing.T, client *kubernetes.Client, bytes int, ids ...string) int64 {
	var puts []clientv3.Op
	for _, id := range ids {
		pod := fixture.Pod(id, "")
		pod.Spec.NodeName = strings.Repeat("x", bytes)
		data, err := runtime.Encode(fixture.Codec, pod)
		require.NoError(t, err)
		puts = append(puts, clientv3.OpPut("/registry/pods/"+id, string(data)))
	}
	resp, err := client.Txn(t.Context()).Then(puts...).Commit()
	require.NoError(t, err)
	return resp.Header.Revision
}

// skippingCodec counts its decodings, and makes them free.
type skippingCodec struct {
	runtime.Codec
	decoded *atomic.Int64
}

func (c skippingCodec) Decode(_ []byte, _ *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	c.decoded.Add(1)
	return into, nil, nil
}

func countingDecodings(t *testing.T, server string) (*etcd3.Store, *atomic.Int64) {
	config, decoded := fixture.Config(server), new(atomic.Int64)
	config.Codec = skippingCodec{fixture.Codec, decoded}
	return fixture.Store(t, config), decoded
}

func TestAReplayHasWholeRevisionsAndDecodesEachValueOnce(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	client, ids := fixture.Client(t, server), fixture.Names("ns", 7)
	// With its previous values, each revision is larger than one of etcd's fragments.
	var written []int64
	for range 5 {
		written = append(written, putLarge(t, client, 200_000, ids...))
	}
	store, decoded := countingDecodings(t, server)
	_, revisions, err := replay(t, store, written[0], written[3])
	require.ErrorIs(t, err, io.EOF)
	require.Len(t, revisions, 3)
	for i, revision := range revisions {
		require.Equal(t, written[i+1], revision.Number)
		require.Len(t, revision.Changes, len(ids))
		for _, change := range revision.Changes {
			require.Equal(t, revision.Number, change.Item.Revision)
			if i == 0 {
				require.Equal(t, storage.Stamp{Key: change.Key, Revision: written[0], Checksum: change.Item.Checksum}, change.Previous.Stamp)
			} else {
				require.Nil(t, change.Previous, "the consumer has had that value")
			}
		}
	}
	require.EqualValues(t, 4*len(ids), decoded.Load())
}

func TestAReplayHasADistance(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	client := fixture.Client(t, server)
	var last int64
	for range 10 {
		last = putLarge(t, client, 1, "ns/a")
	}
	open := func(revisions int64) *etcd3.Store {
		store, err := etcd3.Open(fixture.Config(server), etcd3.Resource{Prefix: "/pods", New: fixture.NewPod, CatchUpRevisions: revisions})
		require.NoError(t, err)
		t.Cleanup(store.Close)
		return store
	}
	_, revisions, _ := replay(t, open(5), last-5, last)
	require.Len(t, revisions, 5)
	_, _, err := replay(t, open(5), last-6, last-5)
	require.Equal(t, storage.OverBudgetError{Revision: last - 5, Bound: "distance"}, err)
	_, _, err = replay(t, open(-1), last-1, last)
	require.Equal(t, storage.OverBudgetError{Revision: last, Bound: "distance"}, err)
}

func TestReplaysShareTheirBytes(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	client := fixture.Client(t, server)
	before := fixture.Touch(t, client)
	last := putLarge(t, client, 1_000_000, "ns/a")
	// Another store on the transport holds all but 1.5 MB.
	conn, err := etcdconn.Acquire(fixture.Config(server).Transport, "", 0)
	require.NoError(t, err)
	defer conn.Release()
	require.True(t, conn.Budget.Bytes.TryAcquire(storage.ReplayBytes-1_500_000))

	store, decoded := countingDecodings(t, server)
	first, _, err := replay(t, store, before, last)
	require.ErrorIs(t, err, io.EOF)
	_, _, err = replay(t, store, before, last)
	require.Equal(t, storage.OverBudgetError{Revision: last, Bound: "bytes"}, err)
	require.EqualValues(t, 1, decoded.Load(), "what is refused is not decoded")
	_, _, err = replay(t, store, before, last+100)
	require.Equal(t, storage.OverBudgetError{Revision: last + 50, Bound: "bytes"}, err)

	first.Close()
	_, _, err = replay(t, store, before, last)
	require.ErrorIs(t, err, io.EOF)
}
