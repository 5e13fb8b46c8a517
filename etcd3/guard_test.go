package etcd3_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/features"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/value"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	gatetesting "k8s.io/component-base/featuregate/testing"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/storage"
)

type panickyCodec struct{ runtime.Codec }

func (panickyCodec) Decode([]byte, *schema.GroupVersionKind, runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	panic("boom")
}

type panickyTransformer struct{ value.Transformer }

func (panickyTransformer) TransformFromStorage(context.Context, []byte, value.Context) ([]byte, bool, error) {
	panic("boom")
}

func TestAPanicInReadingMakesABadItemButNoCorruptOne(t *testing.T) {
	gatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.AllowUnsafeMalformedObjectDeletion, true)
	server := fixture.Etcd(t, 0)
	revision := fixture.Load(t, fixture.Client(t, server), []string{"ns/a"}, "")
	for name, spoil := range map[string]func(*storagebackend.ConfigForResource){
		"codec":       func(c *storagebackend.ConfigForResource) { c.Codec = panickyCodec{c.Codec} },
		"transformer": func(c *storagebackend.ConfigForResource) { c.Transformer = panickyTransformer{} },
	} {
		t.Run(name, func(t *testing.T) {
			config := fixture.Config(server)
			spoil(config)
			store := fixture.Store(t, config)
			var items []storage.Item
			_, err := store.Snapshot(t.Context(), allPods, 0, func(item storage.Item) error {
				items = append(items, item, item.Retry(t.Context()))
				return nil
			})
			require.NoError(t, err)
			f, err := store.Follow(t.Context(), allPods, storage.FeedOptions{After: revision - 1})
			require.NoError(t, err)
			defer f.Close()
			items = append(items, *(<-f.Revisions())[0].Changes[0].Item)
			require.Len(t, items, 3)
			for _, item := range items {
				require.ErrorContains(t, item.Err, `/pods/ns/a": panic: boom`)
				require.False(t, corrupt.Is(item.Err))
			}

			unsafely := apistorage.DeleteOptions{ExpectTransformOrDecodeError: true}
			err = store.Delete(t.Context(), "/pods/ns/a", fixture.NewPod(), nil, nil, nil, unsafely)
			require.ErrorContains(t, err, "panic: boom")
		})
	}
}

func TestAPanicInAnAttrFunctionEndsOnlyItsWatch(t *testing.T) {
	t.Parallel()
	store := fixture.Store(t, fixture.Config(fixture.Etcd(t, 0)))
	fixture.Put(t, store, "ns/a", "")
	opts := fixture.WatchList("a=b")
	opts.Predicate.GetAttrs = func(runtime.Object) (labels.Set, fields.Set, error) { panic("boom") }
	event := fixture.Expect(t, fixture.Watch(t, store, opts), "ERROR 500")
	require.Contains(t, event.Object.(*metav1.Status).Message, `/pods/ns/a": panic: boom`)
}

func TestAPanicInAVisitReachesTheCaller(t *testing.T) {
	t.Parallel()
	store := fixture.Store(t, fixture.Config(fixture.Etcd(t, 0)))
	fixture.Put(t, store, "ns/a", "")
	require.PanicsWithValue(t, "ours", func() {
		_, _ = store.Snapshot(t.Context(), allPods, 0, func(storage.Item) error { panic("ours") })
	})
	// More calls than may run at once show that each gave its turn back.
	ctx, cancel := context.WithTimeout(t.Context(), fixture.Timeout)
	defer cancel()
	for range 5 {
		require.PanicsWithValue(t, "ours", func() {
			_ = store.Stamps(ctx, allPods, storage.StampOptions{Checksums: true}, func(storage.Stamp) error { panic("ours") })
		})
	}
}
