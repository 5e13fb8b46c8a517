//go:build !race

// Package forms sets the heap of an object's forms beside upstream's one decoded object.
// It mostly waits, so it has a process of its own.
package forms

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	goruntime "runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/integration/bench/api"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }

// dataSet makes each object without its name.
type dataSet struct {
	kind   schema.GroupVersionKind
	count  int
	object func(*rand.ChaCha8) runtime.Object
}

func randomText(random *rand.ChaCha8, bytes int) string {
	data := make([]byte, bytes*3/4)
	_, _ = random.Read(data) // It never fails.
	return base64.StdEncoding.EncodeToString(data)
}

func configMapsOf(text func(*rand.ChaCha8) string) dataSet {
	return dataSet{corev1.SchemeGroupVersion.WithKind("ConfigMap"), 100, func(random *rand.ChaCha8) runtime.Object {
		return &corev1.ConfigMap{Data: map[string]string{"text": text(random)}}
	}}
}

var (
	certificates = dataSet{corev1.SchemeGroupVersion.WithKind("Secret"), 4000, func(random *rand.ChaCha8) runtime.Object {
		shared := []byte(randomText(rand.NewChaCha8([32]byte{1}), 2000))
		return &corev1.Secret{Data: map[string][]byte{"ca.crt": shared, "tls.crt": []byte(randomText(random, 2000))}}
	}}
	texts   = configMapsOf(func(random *rand.ChaCha8) string { return strings.Repeat(randomText(random, 50_000), 4) })
	bundles = configMapsOf(func(*rand.ChaCha8) string { return randomText(rand.NewChaCha8([32]byte{}), 200_000) })
	widgets = dataSet{schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"}, 5000, func(random *rand.ChaCha8) runtime.Object {
		spec := map[string]any{}
		for i := range 12 {
			spec[fmt.Sprint("part", i)] = map[string]any{"hash": randomText(random, 8), "size": int64(i)}
		}
		return &unstructured.Unstructured{Object: map[string]any{"spec": spec}}
	}}
)

func (d dataSet) load(t *testing.T) *rig.Member {
	etcd := rig.Etcd(t, rig.New)
	client, r := fixture.Client(t, etcd.URL), api.Resource{Kind: d.kind}
	random := rand.NewChaCha8([32]byte{})
	for i := range d.count {
		obj, name := d.object(random), fmt.Sprint("o", i)
		obj.GetObjectKind().SetGroupVersionKind(d.kind)
		obj.(metav1.Object).SetNamespace("ns")
		obj.(metav1.Object).SetName(name)
		_, err := client.Put(t.Context(), "/registry"+r.Path()+"/ns/"+name, runtime.EncodeOrDie(r.Codec(), obj))
		require.NoError(t, err)
	}
	return etcd
}

// heaps returns the growth of the heap after watch-lists in two formats, and while 20 lists are held.
func (d dataSet) heaps(t *testing.T, etcd *rig.Member, decorator generic.StorageDecorator) (atRest, listed float64) {
	r := api.Resource{Kind: d.kind}
	before := emptyHeap()
	store, err := r.Registry(t.Context(), decorator, etcd.URL, "/registry")
	require.NoError(t, err)
	defer store.Destroy()
	opts := apistorage.ListOptions{ResourceVersion: "0", Recursive: true, Predicate: apistorage.Everything}
	for id, encode := range map[runtime.Identifier]func(runtime.Object, io.Writer) error{
		"json":   func(obj runtime.Object, w io.Writer) error { return json.NewEncoder(w).Encode(obj) },
		"stored": r.Codec().Encode,
	} {
		w, err := store.Storage.Watch(t.Context(), r.Path(), opts)
		require.NoError(t, err)
		for range d.count {
			if cacheable, ok := (<-w.ResultChan()).Object.(runtime.CacheableObject); ok {
				require.NoError(t, cacheable.CacheEncode(id, encode, io.Discard))
			}
		}
		w.Stop()
	}
	atRest = float64(settledHeap() - before)

	lists := make([]runtime.Object, 20)
	for i := range lists {
		lists[i] = store.NewList()
		require.NoError(t, store.Storage.GetList(context.Background(), r.Path(), opts, lists[i]))
		require.Equal(t, d.count, meta.LenList(lists[i]))
		goruntime.GC()
	}
	listed = float64(fixture.LiveHeap() - before)
	goruntime.KeepAlive(lists)
	return atRest, listed
}

// emptyHeap waits until the last store is gone. Its cleanups need several collections.
func emptyHeap() int64 {
	for last := fixture.LiveHeap(); ; {
		time.Sleep(500 * time.Millisecond)
		now := fixture.LiveHeap()
		if now > last-64<<10 {
			return now
		}
		last = now
	}
}

// settledHeap waits out the encodings that are held for a few seconds.
func settledHeap() int64 {
	time.Sleep(7 * time.Second)
	return fixture.LiveHeap()
}

func TestAllFormsTogetherStayNearUpstreamsObject(t *testing.T) {
	for name, test := range map[string]struct {
		dataSet
		// atRest is the most that Freshet may take of upstream's heap.
		atRest float64
	}{
		"certificates":              {certificates, 1},
		"large texts":               {texts, 1},
		"one large text many times": {bundles, 0.05},
		"custom resources":          {widgets, 0.25},
	} {
		t.Run(name, func(t *testing.T) {
			etcd := test.load(t)
			atRest, listed := test.heaps(t, etcd, freshet.Decorator())
			_, bounded := test.heaps(t, etcd, freshet.Decorator(freshet.WithMemoryBytes(1<<20)))
			theirsAtRest, theirsListed := test.heaps(t, etcd, registry.StorageWithCacher())
			t.Logf("at rest %.3f, listed %.3f, under a bound %.3f", atRest/theirsAtRest, listed/theirsListed, bounded/theirsListed)
			require.Positive(t, min(atRest, listed, bounded), "the baseline held an earlier store")
			require.LessOrEqual(t, atRest, test.atRest*theirsAtRest)
			require.LessOrEqual(t, listed, 1.25*theirsListed)
			require.LessOrEqual(t, bounded, 1.25*theirsListed)
		})
	}
}
