package freshet_test

import (
	"context"
	"encoding/json"
	"io"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func hooked(t *testing.T, hook func(runtime.Object), opts ...freshet.Option) *registry.Store {
	store := fixture.Registry()
	store.Decorator = hook
	options := generic.RESTOptions{StorageConfig: fixture.Config(fixture.Etcd(t, 0)), Decorator: freshet.Decorator(opts...), ResourcePrefix: "/pods"}
	require.NoError(t, store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: options}))
	t.Cleanup(store.Destroy)
	fixture.Eventually(t, "the store is ready", func() bool { return store.ReadinessCheck() == nil })
	return store
}

func watchFrom(t *testing.T, store *registry.Store, resourceVersion string, selector labels.Set) watch.Interface {
	w, err := store.Watch(context.Background(), &metainternal.ListOptions{ResourceVersion: resourceVersion, LabelSelector: selector.AsSelector()})
	require.NoError(t, err)
	t.Cleanup(w.Stop)
	return w
}

func setHostname(obj runtime.Object) {
	if pod, ok := obj.(*example.Pod); ok {
		pod.Spec.Hostname = "defaulted"
	}
}

func TestAHookSeesPlainWhatUpstreamShowsItPlain(t *testing.T) {
	t.Parallel()
	store := hooked(t, setHostname)
	below := store.Storage.Storage
	first := fixture.Put(t, below, "ns/a", "v=1")
	fixture.Put(t, below, "ns/b", "v=1")
	fixture.List(t, below, fixture.At("", ""))
	requireDefaulted := func(event watch.Event) {
		require.Equal(t, "defaulted", event.Object.(*example.Pod).Spec.Hostname)
	}

	initial := watchFrom(t, store, "0", labels.Set{"v": "1"})
	requireDefaulted(fixture.Expect(t, initial, "ADDED ns/a"))
	requireDefaulted(fixture.Expect(t, initial, "ADDED ns/b"))
	requireDefaulted(fixture.Expect(t, watchFrom(t, store, first, nil), "ADDED ns/b"))
	fixture.Put(t, below, "ns/a", "v=2")
	requireDefaulted(fixture.Expect(t, initial, "DELETED ns/a"))
	require.Empty(t, fixture.List(t, below, fixture.At("", "")).Items[1].Spec.Hostname)
}

// filtering is a user's own storage around Freshet's.
type filtering struct{ apistorage.Interface }

func (f filtering) Watch(ctx context.Context, key string, opts apistorage.ListOptions) (watch.Interface, error) {
	w, err := f.Interface.Watch(ctx, key, opts)
	if err != nil {
		return nil, err
	}
	return watch.Filter(w, func(event watch.Event) (watch.Event, bool) { return event, true }), nil
}

func TestAHookAboveOtherStorageSeesPlainInitialEvents(t *testing.T) {
	t.Parallel()
	for _, wrapped := range []bool{false, true} {
		store := hooked(t, nil)
		fixture.Put(t, store.Storage.Storage, "ns/a", "")
		if wrapped {
			store.Decorator, store.Storage.Storage = setHostname, filtering{store.Storage.Storage}
		}
		pod, plain := (<-watchFrom(t, store, "", nil).ResultChan()).Object.(*example.Pod)
		require.Equal(t, wrapped, plain && pod.Spec.Hostname == "defaulted")
		require.Equal(t, wrapped, plain)
	}
}

func TestListsWithinOneLongRequestAreFreed(t *testing.T) {
	store := hooked(t, nil, freshet.WithMemoryBytes(1))
	for _, id := range fixture.Names("ns", 200) {
		fixture.Put(t, store.Storage.Storage, id, "")
	}
	ctx := apirequest.WithRequestInfo(t.Context(), &apirequest.RequestInfo{Verb: "watch"})
	before := fixture.LiveHeap()
	for range 1000 {
		_, err := store.List(ctx, &metainternal.ListOptions{ResourceVersion: "0"})
		require.NoError(t, err)
	}
	fixture.Eventually(t, "they are freed", func() bool { return fixture.LiveHeap()-before < 1<<20 })
}

func TestWithPrivateObjectsAHookSeesLiveEventsPlainToo(t *testing.T) {
	t.Parallel()
	store := hooked(t, setHostname, freshet.WithPrivateObjects(fixture.Pods))
	w := watchFrom(t, store, "0", nil)
	fixture.Put(t, store.Storage.Storage, "ns/a", "")
	require.Equal(t, "defaulted", fixture.Expect(t, w, "ADDED ns/a").Object.(*example.Pod).Spec.Hostname)
}

func TestALiveEventIsEncodedOnceBehindAHook(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		hook func(runtime.Object)
		want string
	}{
		"that goes by the type": {setHostname, `"labels":{"v":"1"}`},
		"that sets metadata":    {func(obj runtime.Object) { obj.(metav1.Object).SetLabels(labels.Set{"v": "2"}) }, `"labels":{"v":"2"}`},
		"that edits in place":   {func(obj runtime.Object) { obj.(metav1.Object).GetLabels()["v"] = "3" }, `"labels":{"v":"3"}`},
	} {
		t.Run(name, func(t *testing.T) {
			store := hooked(t, test.hook, freshet.WithMemoryBytes(1))
			var watches []watch.Interface
			for range 100 {
				watches = append(watches, watchFrom(t, store, "0", nil))
			}
			fixture.Put(t, store.Storage.Storage, "ns/a", "v=1")
			var encodings atomic.Int64
			for _, w := range watches {
				sent := runtime.NewSpliceBuffer()
				require.NoError(t, (<-w.ResultChan()).Object.(runtime.CacheableObject).CacheEncode("json", func(obj runtime.Object, to io.Writer) error {
					encodings.Add(1)
					return json.NewEncoder(to).Encode(obj)
				}, sent))
				require.Contains(t, string(sent.Bytes()), test.want)
			}
			require.EqualValues(t, 1, encodings.Load())
			require.Equal(t, "1", fixture.List(t, store.Storage.Storage, fixture.At("", "")).Items[0].Labels["v"])
		})
	}
}
