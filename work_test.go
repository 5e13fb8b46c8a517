package freshet_test

// This file counts the work that reads and writes give to a codec and a transformer.

import (
	"context"
	"crypto/aes"
	"io"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/example"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/value"
	encryption "k8s.io/apiserver/pkg/storage/value/encrypt/aes"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

type countingCodec struct {
	runtime.Codec
	encoded, decoded atomic.Int64
}

func (c *countingCodec) Encode(obj runtime.Object, w io.Writer) error {
	c.encoded.Add(1)
	return c.Codec.Encode(obj, w)
}

func (c *countingCodec) Decode(data []byte, kind *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	c.decoded.Add(1)
	return c.Codec.Decode(data, kind, into)
}

type countingTransformer struct {
	value.Transformer
	opened atomic.Int64
	// stale asks for each value to be rewritten, as after a change of keys.
	stale atomic.Bool
}

func (c *countingTransformer) TransformFromStorage(ctx context.Context, data []byte, key value.Context) ([]byte, bool, error) {
	c.opened.Add(1)
	plain, _, err := c.Transformer.TransformFromStorage(ctx, data, key)
	return plain, c.stale.Load(), err
}

// counted is a cached store whose codec and transformer count their calls.
type counted struct {
	apistorage.Interface
	t           *testing.T
	codec       countingCodec
	transformer countingTransformer
}

func openCounted(t *testing.T, encrypted bool) *counted {
	c := &counted{t: t}
	c.codec.Codec = fixture.Codec
	config := fixture.Config(fixture.Etcd(t, 0))
	config.Codec = &c.codec
	if encrypted {
		block, err := aes.NewCipher(make([]byte, 32))
		require.NoError(t, err)
		c.transformer.Transformer, err = encryption.NewGCMTransformer(block)
		require.NoError(t, err)
		config.Transformer = &c.transformer
	}
	c.Interface, _ = kube137.Decorate(t, freshet.Decorator(), config)
	return c
}

// put returns once the cache has the write.
func (c *counted) put(id, labels string) string {
	written := fixture.Put(c.t, c, id, labels)
	fixture.Eventually(c.t, "the cache has the write", func() bool {
		return c.get(id, "0").ResourceVersion == written
	})
	return written
}

func (c *counted) get(id, resourceVersion string) *example.Pod {
	out := &example.Pod{}
	opts := apistorage.GetOptions{ResourceVersion: resourceVersion, IgnoreNotFound: true}
	assert.NoError(c.t, c.Get(c.t.Context(), "/pods/"+id, opts, out))
	return out
}

func withAndWithoutEncryption(t *testing.T, test func(*testing.T, *counted)) {
	t.Run("plain", func(t *testing.T) { test(t, openCounted(t, false)) })
	t.Run("encrypted", func(t *testing.T) { test(t, openCounted(t, true)) })
}

func TestReadingAPackedObjectCallsNoCodecOrTransformer(t *testing.T) {
	t.Parallel()
	c := openCounted(t, true)
	first := c.put("ns/a", "v=1")
	c.put("ns/a", "v=2")
	fixture.Delete(t, c, "ns/a")
	c.put("ns/b", "v=3")
	calls := func() [3]int64 {
		return [3]int64{c.codec.encoded.Load(), c.codec.decoded.Load(), c.transformer.opened.Load()}
	}
	before := calls()
	require.NotContains(t, before, int64(0))

	require.Equal(t, "3", c.get("ns/b", "0").Labels["v"])
	fixture.Expect(t, fixture.Watch(t, c, fixture.WatchList("")), "ADDED ns/b", "END")
	deleted := fixture.Expect(t, fixture.Watch(t, c, fixture.At(first, "")), "MODIFIED ns/a", "DELETED ns/a")
	require.Equal(t, "2", deleted.Object.(*example.Pod).Labels["v"])
	require.Equal(t, []string{"ns/b"}, fixture.IDs(fixture.List(t, c, fixture.At("", ""))))
	require.Equal(t, before, calls())
}

func TestACrowdOfGetsSkipsEtcdOnlyWithoutATransformer(t *testing.T) {
	const clients, gets = 32, 20
	crowd := func(c *counted) {
		written := c.put("ns/a", "")
		c.codec.decoded.Store(0)
		c.transformer.opened.Store(0)
		var getting sync.WaitGroup
		for range clients {
			getting.Go(func() {
				for range gets {
					assert.Equal(t, written, c.get("ns/a", "").ResourceVersion)
				}
			})
		}
		getting.Wait()
	}
	encrypted := openCounted(t, true)
	crowd(encrypted)
	require.EqualValues(t, clients*gets, encrypted.transformer.opened.Load())

	plain := openCounted(t, false)
	fixture.Expect(t, fixture.Watch(t, plain, fixture.WatchList("")), "END")
	// On a busy machine etcd may seem distant for a while, and then each get goes there.
	fixture.Eventually(t, "some gets of a crowd skip etcd", func() bool {
		crowd(plain)
		return plain.codec.decoded.Load() < clients*gets
	})
}

func TestACachedUpdateEncodesOnce(t *testing.T) {
	t.Parallel()
	withAndWithoutEncryption(t, func(t *testing.T, c *counted) {
		c.put("ns/a", "v=1")
		c.codec.encoded.Store(0)
		c.put("ns/a", "v=2")
		require.EqualValues(t, 1, c.codec.encoded.Load())
		require.Equal(t, "2", c.get("ns/a", "").Labels["v"])
	})
}

func TestACachedDeleteEncodesNothing(t *testing.T) {
	t.Parallel()
	withAndWithoutEncryption(t, func(t *testing.T, c *counted) {
		written := c.put("ns/a", "v=1")
		want := c.get("ns/a", "")
		events := fixture.Watch(t, c, fixture.At(written, ""))
		c.codec.encoded.Store(0)
		spoil := func(_ context.Context, obj runtime.Object) error {
			obj.(*example.Pod).Labels["v"] = "spoiled"
			return nil
		}
		out := &example.Pod{}
		require.NoError(t, c.Delete(t.Context(), "/pods/ns/a", out, nil, spoil, nil, apistorage.DeleteOptions{}))
		require.Zero(t, c.codec.encoded.Load())

		deleted := fixture.Expect(t, events, "DELETED ns/a").Object.(*example.Pod)
		require.Greater(t, fixture.Revision(t, deleted.ResourceVersion), fixture.Revision(t, written))
		want.ResourceVersion = deleted.ResourceVersion
		require.Equal(t, want, out)
		require.Equal(t, want, deleted)
	})
}

func TestACachedUpdateThatChangesNothingWritesNothing(t *testing.T) {
	t.Parallel()
	withAndWithoutEncryption(t, func(t *testing.T, c *counted) {
		written := c.put("ns/a", "v=1")
		require.Equal(t, written, fixture.Put(t, c, "ns/a", "v=1"))
		require.Equal(t, written, c.get("ns/a", "").ResourceVersion)
	})
}

func TestACachedUpdateRewritesAValueUnderAnOldKey(t *testing.T) {
	t.Parallel()
	c := openCounted(t, true)
	written := c.put("ns/a", "v=1")
	c.transformer.stale.Store(true)
	require.NotEqual(t, written, fixture.Put(t, c, "ns/a", "v=1"))
}
