// Package conformance runs k8s.io/apiserver's storage tests, unmodified, on
// Freshet's etcd store and on its cache.
package conformance

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/v3/kubernetes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/example"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	suite "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

const storedPrefix = "test!"

var errCorrupt = corrupt.Mark(errors.New("bits flipped"))

// Subject is a store under test, with the hooks that the suite asks for.
type Subject struct {
	apistorage.Interface
	Cached bool
	// Prefix goes before each key in etcd.
	Prefix string
	Client *kubernetes.Client
	Calls  *suite.KubernetesRecorder

	below       apistorage.Interface
	reads       *suite.KVRecorder
	original    *suite.PrefixTransformer
	transformer swappable
	codec       failingCodec
}

func (r Release) newSubject(t *testing.T, server string, cached bool, tweaks []func(*cacher.Config)) *Subject {
	config := fixture.Config(server)
	s := &Subject{Cached: cached, Client: nextPooledClient(t, config.Transport), original: suite.NewPrefixTransformer([]byte(storedPrefix), false)}
	s.Calls = suite.NewKubernetesRecorder(s.Client.Kubernetes)
	s.reads = suite.NewKVRecorder(s.Client.KV, s.Calls)
	s.Client.Kubernetes = s.Calls
	s.Client.KV = s.reads
	s.transformer.set(s.original)
	s.codec.Codec = fixture.Codec

	if !cached {
		config.Prefix = ""
	}
	s.Prefix = config.Prefix
	config.Codec = &s.codec
	config.Transformer = &s.transformer
	config.LeaseManagerConfig.ReuseDurationSeconds = 1
	store, err := etcd3.Open(config, etcd3.Resource{Prefix: "/pods/", New: fixture.NewPod})
	require.NoError(t, err)
	t.Cleanup(store.Close)
	s.below = r.Raw(store)
	s.Interface = s.below
	if cached {
		cache := fixture.CacheConfig(store)
		cache.ResourcePrefix = "/pods/"
		for _, tweak := range tweaks {
			tweak(&cache)
		}
		if cache.Memory != (cacher.MemoryBound{}) {
			cache.Backend = pastUnrecorded{store}
		}
		s.Interface = r.Cached(fixture.Cache(t, cache), store)
	}
	return s
}

// nextPooledClient returns the client that the next store on a transport will get, so that its calls can be recorded.
func nextPooledClient(t *testing.T, transport storagebackend.TransportConfig) *kubernetes.Client {
	acquire := func() *kubernetes.Client {
		conn, err := etcdconn.Acquire(transport, "", 0)
		require.NoError(t, err)
		t.Cleanup(conn.Release)
		return conn.Client
	}
	// The pool hands its two clients out in rotation.
	first, second, third := acquire(), acquire(), acquire()
	require.Same(t, first, third)
	return second
}

// UnderlyingStorage returns the store, without a cache.
func (s *Subject) UnderlyingStorage() apistorage.Interface { return s.below }

// UpdatePrefixTransformer swaps the transformer, and returns what undoes that.
func (s *Subject) UpdatePrefixTransformer(modify suite.PrefixTransformerModifier) func() {
	return s.UpdateTransformer(func(value.Transformer) value.Transformer {
		return modify(suite.NewPrefixTransformer([]byte(storedPrefix), false))
	})
}

// UpdateTransformer does the same.
func (s *Subject) UpdateTransformer(modify suite.TransformerModifier) func() {
	s.transformer.set(modify(s.original))
	return func() { s.transformer.set(s.original) }
}

// ExcuseTransformer is for the tests that upstream runs on a store which takes no failure of a transformer for corruption.
func (s *Subject) ExcuseTransformer() { s.transformer.blameless.Store(true) }

func (s *Subject) failTransformer(fail bool) {
	s.transformer.set(s.original)
	if fail {
		s.transformer.set(suite.NewPrefixTransformer([]byte("another"), false))
	}
}

// Touch moves etcd to a new revision, and returns that.
func (s *Subject) Touch(_ context.Context, t *testing.T) int64 { return fixture.Touch(t, s.Client) }

// Compact returns once the store knows of the compaction.
func (s *Subject) Compact(_ context.Context, t *testing.T, resourceVersion string) {
	if s.Cached {
		// The list waits for the feed, so that the compaction cannot overtake it.
		// Another test covers that case.
		fixture.List(t, s, fixture.At(resourceVersion, ""))
	}
	fixture.Compact(t, s.Client, fixture.Revision(t, resourceVersion), s)
}

// checkStored checks what a write left in etcd.
func (s *Subject) checkStored(ctx context.Context, t *testing.T, key string) {
	resp, err := s.Client.KV.Get(ctx, s.Prefix+key)
	require.NoError(t, err)
	require.Len(t, resp.Kvs, 1)
	stored, err := runtime.Decode(fixture.Codec, resp.Kvs[0].Value[len(storedPrefix):])
	require.NoError(t, err)
	require.Empty(t, stored.(*example.Pod).ResourceVersion)
	require.Empty(t, stored.(*example.Pod).SelfLink) //nolint:staticcheck // the suite sets it
}

// checkCalls checks that an uncached list decodes no more than it must, and doubles its pages.
func (s *Subject) checkCalls() suite.CallsValidation {
	if s.Cached {
		return nil // The feed also decodes, which would spoil the count.
	}
	return func(t *testing.T, page, objects uint64) {
		require.Equal(t, objects, s.original.GetReadsAndReset(), "objects decoded")
		calls := uint64(1)
		for read := uint64(1); page > 0 && read < objects; calls++ {
			page *= 2
			read += page
		}
		require.Equal(t, calls, s.reads.GetReadsAndReset()+s.reads.GetStreamReadsAndReset(), "calls to etcd")
	}
}

// pastUnrecorded hides lists of a past revision from the suite's recorder. The
// suite demands that a cache has each one, but under a memory bound it need not.
// Their answers are still checked, and so is the route of every other list.
type pastUnrecorded struct{ *etcd3.Store }

func (p pastUnrecorded) GetList(ctx context.Context, key string, opts apistorage.ListOptions, list runtime.Object) error {
	if opts.ResourceVersionMatch == metav1.ResourceVersionMatchExact || opts.Predicate.Continue != "" {
		ctx = context.WithValue(ctx, suite.RecorderContextKey, nil)
	}
	return p.Store.GetList(ctx, key, opts, list)
}

type swappable struct {
	current atomic.Pointer[value.Transformer]
	// blameless makes its errors say that the data is not corrupt, unless they are errCorrupt.
	// A store takes any other error of a transformer for corruption, as one from upstream's factory does.
	blameless atomic.Bool
}

func (s *swappable) set(t value.Transformer) { s.current.Store(&t) }

func (s *swappable) TransformFromStorage(ctx context.Context, data []byte, key value.Context) ([]byte, bool, error) {
	plain, stale, err := (*s.current.Load()).TransformFromStorage(ctx, data, key)
	if err != nil && s.blameless.Load() && !errors.Is(err, errCorrupt) {
		err = corrupt.Excuse(err)
	}
	return plain, stale, err
}

func (s *swappable) TransformToStorage(ctx context.Context, data []byte, key value.Context) ([]byte, error) {
	return (*s.current.Load()).TransformToStorage(ctx, data, key)
}

type failingCodec struct {
	runtime.Codec
	failing atomic.Bool
}

func (c *failingCodec) Decode(data []byte, kind *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if c.failing.Load() {
		return nil, nil, errors.New("decoding was made to fail")
	}
	return c.Codec.Decode(data, kind, into)
}
