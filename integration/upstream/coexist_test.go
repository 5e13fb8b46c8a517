package upstream

import (
	"bytes"
	"crypto/aes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/value"
	encrypt "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

// keys writes with the first key, and reads with any.
func keys(t *testing.T, names ...byte) value.Transformer {
	var each []value.PrefixTransformer
	for _, name := range names {
		block, err := aes.NewCipher(bytes.Repeat([]byte{name}, 32))
		require.NoError(t, err)
		gcm, err := encrypt.NewGCMTransformer(block)
		require.NoError(t, err)
		each = append(each, value.PrefixTransformer{Prefix: keyPrefix(name), Transformer: gcm})
	}
	return value.NewPrefixTransformers(nil, each...)
}

func keyPrefix(name byte) []byte { return fmt.Appendf(nil, "k8s:enc:aesgcm:v1:%c:", name) }

// shared is one etcd, reached over mutual TLS.
type shared struct {
	t      *testing.T
	etcd   *rig.Member
	client *kubernetes.Client
}

func share(t *testing.T) shared {
	etcd := rig.SecureEtcd(t, rig.New)
	client, err := etcdconn.Dial(etcd.Transport())
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return shared{t, etcd, client}
}

func (s shared) config(transformer value.Transformer) *storagebackend.ConfigForResource {
	config := fixture.Config()
	config.Transport = s.etcd.Transport()
	config.Transformer = transformer
	config.Transport.TracerProvider = fixture.Config().Transport.TracerProvider
	return config
}

func (s shared) both(config *storagebackend.ConfigForResource) (theirs, ours apistorage.Interface) {
	theirs, _ = kube137.Decorate(s.t, registry.StorageWithCacher(), config)
	ours, _ = kube137.Decorate(s.t, freshet.Decorator(), config)
	return theirs, ours
}

func (s shared) stored(id string) []byte {
	resp, err := s.client.KV.Get(s.t.Context(), "/registry/pods/"+id)
	require.NoError(s.t, err)
	require.Len(s.t, resp.Kvs, 1)
	return resp.Kvs[0].Value
}

func TestEachReadsWhatTheOtherWrote(t *testing.T) {
	t.Parallel()
	s := share(t)
	theirs, ours := s.both(s.config(keys(t, 'a')))
	for _, pair := range [][2]apistorage.Interface{{theirs, ours}, {ours, theirs}} {
		writer := pair[0]
		reader := pair[1]
		before := fixture.List(t, writer, fixture.At("", "")).ResourceVersion
		ids := fixture.Names("ns", 7)
		for _, id := range ids {
			fixture.Put(t, writer, id, "secret=plain")
		}
		require.True(t, bytes.HasPrefix(s.stored(ids[0]), keyPrefix('a')))
		require.NotContains(t, string(s.stored(ids[0])), "plain")
		require.Equal(t, fixture.List(t, writer, fixture.At("", "")), fixture.List(t, reader, fixture.At("", "")))

		// The two stores take turns, so each continues from the other's token.
		opts := fixture.At("", "")
		opts.Predicate.Limit = 2
		var paged []string
		for turn := 0; turn == 0 || opts.Predicate.Continue != ""; turn++ {
			page := fixture.List(t, pair[turn%2], opts)
			other := fixture.List(t, pair[1-turn%2], opts)
			require.Equal(t, page.Items, other.Items)
			require.Equal(t, page.RemainingItemCount, other.RemainingItemCount)
			paged = append(paged, fixture.IDs(page)...)
			opts.Predicate.Continue = page.Continue
		}
		require.Equal(t, ids, paged)

		w := fixture.Watch(t, reader, fixture.At(before, ""))
		for _, id := range ids {
			fixture.Delete(t, reader, id)
		}
		fixture.Expect(t, w, slices.Concat(fixture.Prefixed("ADDED", ids), fixture.Prefixed("DELETED", ids))...)
	}
}

func TestTheStoredBytesAreEqual(t *testing.T) {
	t.Parallel()
	s := share(t)
	theirs, ours := s.both(s.config(nil))
	write := func(store apistorage.Interface) (created, updated []byte) {
		require.NoError(t, store.Create(t.Context(), "/pods/ns/a", fixture.Pod("ns/a", "v=1"), nil, 0))
		created = s.stored("ns/a")
		fixture.Put(t, store, "ns/a", "v=2")
		defer fixture.Delete(t, store, "ns/a")
		return created, s.stored("ns/a")
	}
	wantCreated, wantUpdated := write(theirs)
	created, updated := write(ours)
	require.Equal(t, wantCreated, created)
	require.Equal(t, wantUpdated, updated)
}

func TestKeyRotationRewrites(t *testing.T) {
	t.Parallel()
	s := share(t)
	old, stop := kube137.Decorate(t, registry.StorageWithCacher(), s.config(keys(t, 'a')))
	written := fixture.Put(t, old, "ns/a", "")
	stop()

	theirs, ours := s.both(s.config(keys(t, 'b', 'a')))
	touch := func() string {
		fixture.List(t, ours, fixture.At("", "")) // so that the update starts from the cache
		out := &example.Pod{}
		same := apistorage.SimpleUpdate(func(obj runtime.Object) (runtime.Object, error) { return obj, nil })
		require.NoError(t, ours.GuaranteedUpdate(t.Context(), "/pods/ns/a", out, false, nil, same, nil))
		return out.ResourceVersion
	}
	rewritten := touch()
	require.NotEqual(t, written, rewritten)
	require.True(t, bytes.HasPrefix(s.stored("ns/a"), keyPrefix('b')))
	require.Equal(t, rewritten, touch(), "once is enough")
	require.Equal(t, rewritten, fixture.List(t, theirs, fixture.At("", "")).Items[0].ResourceVersion)
}

// Two compactors that did not take turns would each compact once per interval.
func TestOneCompactionPerInterval(t *testing.T) {
	t.Parallel()
	const interval, rounds = 400 * time.Millisecond, 6
	s := share(t)
	config := s.config(nil)
	config.CompactionInterval = interval
	announced := s.client.Watch(t.Context(), "compact_rev_key", clientv3.WithRev(1))
	await := func(count int) {
		for seen := 0; seen < count; {
			select {
			case resp := <-announced:
				seen += len(resp.Events)
			case <-time.After(fixture.Timeout):
				t.Fatal("no one compacts")
			}
		}
	}

	began := time.Now()
	theirs, stopTheirs := kube137.Decorate(t, registry.StorageWithCacher(), config)
	ours, _ := kube137.Decorate(t, freshet.Decorator(), config)
	await(rounds)
	require.LessOrEqual(t, s.etcd.Calls(t, "Compact"), int(time.Since(began)/interval))
	fixture.Eventually(t, "both know of it", func() bool { return theirs.CompactRevision() > 0 && ours.CompactRevision() > 0 })

	stopTheirs()
	alone := s.etcd.Calls(t, "Compact")
	fixture.Eventually(t, "Freshet compacts alone", func() bool { return s.etcd.Calls(t, "Compact") >= alone+2 })
}

func TestNoDashboardGoesBlank(t *testing.T) {
	s := share(t)
	recorded := func(name string, decorator generic.StorageDecorator) (families []string) {
		config := s.config(nil)
		config.GroupResource.Resource = name
		store, _ := kube137.Decorate(t, decorator, config)
		fixture.Put(t, store, "ns/a", "")
		fixture.Touch(t, s.client)
		w := fixture.Watch(t, store, fixture.WatchList(""))
		fixture.Touch(t, s.client)
		fixture.List(t, store, fixture.At("", ""))
		fixture.List(t, store, fixture.At("0", "app=x"))
		fixture.Delete(t, store, "ns/a")
		fixture.Expect(t, w, "ADDED ns/a", "END", "DELETED ns/a")
		fixture.Eventually(t, "the gauges are set", func() bool {
			return fixture.Metric(t, "apiserver_watch_cache_resource_version", "resource="+name) > 0
		})

		all, err := legacyregistry.DefaultGatherer.Gather()
		require.NoError(t, err)
		for _, family := range all {
			if strings.Contains(family.String(), name) {
				families = append(families, family.GetName())
			}
		}
		return families
	}
	// Freshet goes first, as upstream's metrics are registered only by a whole server.
	ours := recorded(fixture.Unique(t), freshet.Decorator())
	theirs := recorded(fixture.Unique(t), registry.StorageWithCacher())
	require.Greater(t, len(theirs), 10)
	require.Subset(t, ours, theirs)
}
