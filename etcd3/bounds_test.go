package etcd3_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/storage"
)

var allPods = storage.Range{Key: "/pods/", Recursive: true}

// swellingCodec decodes any value to a pod of eight times its size, as a real
// codec does with a custom resource, but at little cost.
type swellingCodec struct {
	runtime.Codec
	decoded atomic.Int64
}

func (c *swellingCodec) Decode(data []byte, _ *schema.GroupVersionKind, _ runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	pod := fixture.Pod("ns/big", "")
	pod.Spec.NodeName = strings.Repeat("x", 8*len(data))
	c.decoded.Add(1)
	return pod, nil, nil
}

// settle waits until decoding has begun and come to rest.
func (c *swellingCodec) settle(t *testing.T) {
	fixture.Eventually(t, "decoding rests", func() bool {
		before := c.decoded.Load()
		time.Sleep(500 * time.Millisecond)
		return before > 0 && before == c.decoded.Load()
	})
}

func TestAStalledConsumerHoldsFewDecodedBytes(t *testing.T) {
	const writes = 30
	server := fixture.Etcd(t, 0)
	client := fixture.Client(t, server)
	after := fixture.Touch(t, client)
	for range writes {
		_, err := client.Put(t.Context(), "/registry/pods/ns/big", strings.Repeat("x", 1<<20))
		require.NoError(t, err)
	}
	open := func(t *testing.T) (*etcd3.Store, *swellingCodec) {
		codec := &swellingCodec{Codec: fixture.Codec}
		config := fixture.Config(server)
		config.Codec = codec
		return fixture.Store(t, config), codec
	}

	// etcd sends all the writes in one response, which decodes to 240 MiB.
	t.Run("feed", func(t *testing.T) {
		store, codec := open(t)
		before := fixture.LiveHeap()
		f, err := store.Follow(t.Context(), allPods, storage.FeedOptions{After: after})
		require.NoError(t, err)
		defer f.Close()
		codec.settle(t)
		require.LessOrEqual(t, codec.decoded.Load(), int64(4))
		require.Less(t, fixture.LiveHeap()-before, int64(110<<20))
		for next := after + 1; next <= after+writes; {
			revisions, open := <-f.Revisions()
			require.True(t, open)
			for _, revision := range revisions {
				require.Equal(t, next, revision.Number)
				next++
			}
		}
	})
	// With the previous values it decodes to 470 MiB. The watch's channel holds
	// only events that match, so this one is stalled in its attr function.
	t.Run("uncached watch", func(t *testing.T) {
		store, codec := open(t)
		before := fixture.LiveHeap()
		opts := fixture.At(fmt.Sprint(after), "a=b")
		opts.Predicate.GetAttrs = stalledAttrs(t.Context())
		fixture.Watch(t, store, opts)
		codec.settle(t)
		require.LessOrEqual(t, codec.decoded.Load(), int64(6))
		require.Less(t, fixture.LiveHeap()-before, int64(180<<20))
	})
}

func TestALargeRevisionIsDeliveredWhole(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	client := fixture.Client(t, server)
	lease, err := client.Grant(t.Context(), 3600)
	require.NoError(t, err)
	var after int64
	for i := range 6 {
		resp, err := client.Put(t.Context(), fmt.Sprint("/registry/pods/ns/p", i), strings.Repeat("x", 1<<20), clientv3.WithLease(lease.ID))
		require.NoError(t, err)
		after = resp.Header.Revision
	}
	config := fixture.Config(server)
	config.Codec = &swellingCodec{Codec: fixture.Codec}
	f, err := fixture.Store(t, config).Follow(t.Context(), allPods, storage.FeedOptions{After: after, Previous: true})
	require.NoError(t, err)
	defer f.Close()
	_, err = client.Revoke(t.Context(), lease.ID)
	require.NoError(t, err)
	revisions := <-f.Revisions()
	require.Len(t, revisions, 1)
	require.Len(t, revisions[0].Changes, 6)
}

func TestEveryReadOfAHungEtcdEnds(t *testing.T) {
	t.Parallel()
	proxy := fixture.NewProxy(t, fixture.Etcd(t, 0))
	store := fixture.Store(t, fixture.Config(proxy.URL))
	fixture.Put(t, store, "ns/a", "")
	store.SetTimeout(50 * time.Millisecond)
	proxy.Stall()
	defer proxy.Mend()
	ctx := context.Background()
	paged := fixture.At("", "")
	paged.Predicate.Limit = 1
	_, statsErr := store.Stats(ctx)
	_, revisionErr := store.GetCurrentResourceVersion(ctx)
	_, followErr := store.Follow(ctx, allPods, storage.FeedOptions{})
	for name, err := range map[string]error{
		"stats":    statsErr,
		"revision": revisionErr,
		"follow":   followErr,
		"get":      store.Get(ctx, "/pods/ns/a", apistorage.GetOptions{}, fixture.NewPod()),
		"page":     store.GetList(ctx, "/pods", paged, fixture.NewPodList()),
		"stream":   store.GetList(ctx, "/pods", fixture.At("", ""), fixture.NewPodList()),
		"stamps":   store.Stamps(ctx, allPods, storage.StampOptions{}, func(storage.Stamp) error { return nil }),
	} {
		require.ErrorIs(t, err, context.DeadlineExceeded, name)
	}
}

func TestFewComparisonsRunAtOnce(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	fixture.Put(t, fixture.Store(t, fixture.Config(server)), "ns/a", "")
	var visits atomic.Int64
	release := make(chan struct{})
	errs := make([]error, 12)
	var comparing sync.WaitGroup
	for i := range errs {
		store := fixture.Store(t, fixture.Config(server))
		comparing.Go(func() {
			errs[i] = store.Stamps(t.Context(), allPods, storage.StampOptions{Checksums: true}, func(storage.Stamp) error {
				visits.Add(1)
				<-release
				return nil
			})
		})
	}
	fixture.Eventually(t, "some have begun", func() bool { return visits.Load() >= 4 })
	time.Sleep(200 * time.Millisecond)
	atOnce := visits.Load()
	close(release)
	comparing.Wait()
	require.EqualValues(t, 4, atOnce)
	require.EqualValues(t, len(errs), visits.Load())
	require.NoError(t, errors.Join(errs...))
}

func stalledAttrs(until context.Context) apistorage.AttrFunc {
	return func(obj runtime.Object) (labels.Set, fields.Set, error) {
		<-until.Done()
		return fixture.Attrs(obj)
	}
}

func TestAStallIsNotChargedAsEtcdsWork(t *testing.T) {
	t.Parallel()
	store := fixture.Store(t, fixture.Config(fixture.Etcd(t, 0)))
	store.ChargeComparison(storage.Work{Took: time.Minute, Keys: 3, Bytes: 3000})
	require.True(t, store.MayCompare())
	store.ChargeComparison(storage.Work{Took: 15 * time.Second, Keys: 1_000_000})
	require.False(t, store.MayCompare())
}
