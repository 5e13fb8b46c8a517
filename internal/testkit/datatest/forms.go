package datatest

// This file sets the heap of an object's forms beside upstream's one decoded object.

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	goruntime "runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/informer"
	"github.com/freshet-io/freshet/internal/testkit/api"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// noise is more than the heap of an idle process varies by.
const noise = 512 << 10

// dataSet makes each object without its name.
type dataSet struct {
	api.Resource
	count  int
	object func(i int, random *rand.ChaCha8) runtime.Object
}

func randomText(random *rand.ChaCha8, bytes int) string {
	data := make([]byte, bytes*3/4)
	_, _ = random.Read(data) // It never fails.
	return base64.StdEncoding.EncodeToString(data)
}

// oneOfAFewTexts has so many texts that one copy of each is well above the noise.
func oneOfAFewTexts(random *rand.ChaCha8) string {
	seed := [32]byte{byte(random.Uint64() % 8)}
	return randomText(rand.NewChaCha8(seed), 200_000)
}

func configMapsOf(count int, text func(*rand.ChaCha8) string) dataSet {
	return dataSet{configMaps, count, func(_ int, random *rand.ChaCha8) runtime.Object {
		return &corev1.ConfigMap{Data: map[string]string{"text": text(random)}}
	}}
}

// Where data does not pack, Freshet is below upstream only by its smaller entries. So those sets have many objects.
var (
	certificates = dataSet{api.Resource{Kind: corev1.SchemeGroupVersion.WithKind("Secret")}, 8000, func(_ int, random *rand.ChaCha8) runtime.Object {
		shared := []byte(randomText(rand.NewChaCha8([32]byte{1}), 2000))
		return &corev1.Secret{Data: map[string][]byte{"ca.crt": shared, "tls.crt": []byte(randomText(random, 2000))}}
	}}
	texts           = configMapsOf(2000, func(random *rand.ChaCha8) string { return strings.Repeat(randomText(random, 5000), 4) })
	bundles         = configMapsOf(400, oneOfAFewTexts)
	managedPods     = dataSet{pods, 2000, func(i int, _ *rand.ChaCha8) runtime.Object { return api.Pod(i, i/400) }}
	customResources = dataSet{widgets, 5000, func(_ int, random *rand.ChaCha8) runtime.Object {
		spec := map[string]any{}
		for i := range 12 {
			spec[fmt.Sprint("part", i)] = map[string]any{"hash": randomText(random, 8), "size": int64(i)}
		}
		return &unstructured.Unstructured{Object: map[string]any{"spec": spec}}
	}}
)

// load returns the URL of an etcd that has the objects.
func (d dataSet) load(t *testing.T) string {
	etcd := fixture.EtcdApart(t)
	client, random := fixture.Client(t, etcd), rand.NewChaCha8([32]byte{})
	var puts []clientv3.Op
	for i := range d.count {
		obj, name := d.object(i, random), fmt.Sprintf("o%05d", i)
		obj.GetObjectKind().SetGroupVersionKind(d.Kind)
		obj.(metav1.Object).SetNamespace("ns")
		obj.(metav1.Object).SetName(name)
		puts = append(puts, clientv3.OpPut("/registry"+d.Path()+"/ns/"+name, runtime.EncodeOrDie(d.Codec(), obj)))
	}
	for some := range slices.Chunk(puts, min(100, (1<<20)/len(puts[0].ValueBytes()))) {
		_, err := client.Txn(t.Context()).Then(some...).Commit()
		require.NoError(t, err)
	}
	return etcd
}

// heapWithin waits until the heap has grown by no more than a limit, and returns the growth. Some forms are held for a few seconds.
func heapWithin(t *testing.T, before, limit int64, when string) int64 {
	t.Helper()
	for began := time.Now(); ; time.Sleep(250 * time.Millisecond) {
		grown := fixture.LiveHeap() - before
		if grown <= limit || time.Since(began) > fixture.Timeout {
			require.LessOrEqual(t, grown, limit, "the heap %s", when)
			return grown
		}
	}
}

// heaps is the growth of the heap after watch-lists in two formats, and while 20 lists are held.
type heaps struct{ atRest, listed int64 }

const unlimited = 1 << 60

// measure fails unless a storage layer gets within some limits, and returns once its memory is free again.
func (d dataSet) measure(t *testing.T, etcd string, decorator generic.StorageDecorator, limits heaps) (grown heaps) {
	// An empty store and an encoding first, so that what the process sets up once is not counted.
	empty, err := d.Registry(t.Context(), decorator, etcd, "/empty")
	require.NoError(t, err)
	defer empty.Destroy()
	require.NoError(t, json.NewEncoder(io.Discard).Encode(d.object(0, rand.NewChaCha8([32]byte{}))))
	before := fixture.LiveHeap()
	func() {
		store, err := d.Registry(t.Context(), decorator, etcd, "/registry")
		require.NoError(t, err)
		defer store.Destroy()
		// No encoding is kept of a first watch-list.
		for range 2 {
			d.watchInTwoFormats(t, store)
		}
		grown.atRest = heapWithin(t, before, limits.atRest, "at rest")

		lists := make([]runtime.Object, 20)
		for i := range lists {
			lists[i] = store.NewList()
			require.NoError(t, store.Storage.GetList(context.Background(), d.Path(), anyRevision, lists[i]))
			require.Equal(t, d.count, meta.LenList(lists[i]))
		}
		grown.listed = heapWithin(t, before, limits.listed, "with 20 lists")
		goruntime.KeepAlive(lists)
	}()
	heapWithin(t, before, noise, "after the store's end")
	return grown
}

var anyRevision = apistorage.ListOptions{ResourceVersion: "0", Recursive: true, Predicate: apistorage.Everything}

func (d dataSet) watchInTwoFormats(t *testing.T, store *registry.Store) {
	for id, encode := range map[runtime.Identifier]func(runtime.Object, io.Writer) error{
		"json":   func(obj runtime.Object, w io.Writer) error { return json.NewEncoder(w).Encode(obj) },
		"stored": d.Codec().Encode,
	} {
		w, err := store.Storage.Watch(t.Context(), d.Path(), anyRevision)
		require.NoError(t, err)
		for range d.count {
			if cacheable, ok := (<-w.ResultChan()).Object.(runtime.CacheableObject); ok {
				require.NoError(t, cacheable.CacheEncode(id, encode, io.Discard))
			}
		}
		w.Stop()
	}
}

func (m Minor) allFormsTogetherStayNearUpstreamsObject(t *testing.T) {
	for name, test := range map[string]struct {
		dataSet
		// atRest is the most that Freshet may take of upstream's heap.
		atRest float64
	}{
		"certificates":             {certificates, 1},
		"large texts":              {texts, 1},
		"large texts that repeat":  {bundles, 0.05},
		"custom resources":         {customResources, 0.25},
		"pods with managed fields": {managedPods, 0.4},
	} {
		t.Run(name, func(t *testing.T) {
			etcd := test.load(t)
			theirs := test.measure(t, etcd, registry.StorageWithCacher(), heaps{unlimited, unlimited})
			limits := heaps{int64(test.atRest * float64(theirs.atRest)), theirs.listed * 5 / 4}
			ours := test.measure(t, etcd, m.Decorator(), limits)
			bounded := test.measure(t, etcd, m.Bounded(1<<20), heaps{unlimited, limits.listed})
			t.Logf("upstream %+v, Freshet %+v, under a bound %+v", theirs, ours, bounded)
			require.Positive(t, min(ours.atRest, ours.listed, bounded.listed), "the baseline held an earlier store")
		})
	}
}

func (m Minor) anInformerPacksPodsWithManagedFields(t *testing.T) {
	// With so small a bound, the server keeps nothing of what it sends.
	store, err := pods.Registry(t.Context(), m.Bounded(1), managedPods.load(t), "/registry")
	require.NoError(t, err)
	defer store.Destroy()
	mux := http.NewServeMux()
	pods.Mount(mux, store)
	server := httptest.NewServer(http.StripPrefix("/v1", mux))
	defer server.Close()
	client, err := rest.RESTClientFor(&rest.Config{Host: server.URL, ContentConfig: rest.ContentConfig{
		GroupVersion: &corev1.SchemeGroupVersion, NegotiatedSerializer: scheme.Codecs.WithoutConversion(), ContentType: runtime.ContentTypeProtobuf,
	}})
	require.NoError(t, err)
	source := cache.NewFilteredListWatchFromClient(client, pods.Path()[1:], "", func(*metav1.ListOptions) {})

	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	measure := func(synced cache.SharedIndexInformer, limit int64) int64 {
		before := fixture.LiveHeap()
		running.Go(func() { synced.RunWithContext(ctx) })
		fixture.Eventually(t, "the informer has synced", synced.HasSynced)
		require.Len(t, synced.GetStore().ListKeys(), managedPods.count)
		return heapWithin(t, before, limit, "of an informer")
	}
	theirs := measure(cache.NewSharedIndexInformer(source, &corev1.Pod{}, 0, nil), unlimited)
	ours := measure(informer.New(source, &corev1.Pod{}, 0, nil), theirs/4)
	t.Logf("client-go %d, packed %d", theirs, ours)
}
