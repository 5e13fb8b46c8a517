package upstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	suite "k8s.io/apiserver/pkg/storage/testing"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	gatetesting "k8s.io/component-base/featuregate/testing"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

// uncachedPair returns upstream's store and ours, on one config.
func uncachedPair(t *testing.T, config *storagebackend.ConfigForResource) (theirs, ours apistorage.Interface) {
	theirs, _ = kube137.Decorate(t, generic.UndecoratedStorage, config)
	return theirs, fixture.Store(t, config)
}

func TestCorruptObjectsGetUpstreamsErrors(t *testing.T) {
	for _, allowed := range []bool{true, false} {
		t.Run(fmt.Sprint("unsafe deletion=", allowed), func(t *testing.T) {
			gatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.AllowUnsafeMalformedObjectDeletion, allowed)
			etcd := fixture.Etcd(t, 0)
			client := fixture.Client(t, etcd)
			config := fixture.Config(etcd)
			config.Transformer = suite.NewPrefixTransformer([]byte("key!"), false)
			theirs, ours := uncachedPair(t, config)
			cached := fixture.Cache(t, fixture.CacheConfig(ours.(*etcd3.Store)))
			same := func(what string, call func(apistorage.Interface) error) {
				want := call(theirs)
				require.Error(t, want, what)
				for _, store := range []apistorage.Interface{ours, cached} {
					got := call(store)
					require.EqualError(t, got, want.Error(), what)
					require.Equal(t, apistorage.IsInternalError(want), apistorage.IsInternalError(got), what)
					if status, ok := errors.AsType[*apierrors.StatusError](want); ok {
						require.Equal(t, status, got, what)
					}
				}
			}
			ctx := t.Context()
			for key, stored := range map[string]string{"/pods/ns/a": "another key!{}", "/pods/ns/b": "key!no object"} {
				_, err := client.Put(ctx, "/registry"+key, stored)
				require.NoError(t, err)
				same("get", func(s apistorage.Interface) error { return s.Get(ctx, key, apistorage.GetOptions{}, &example.Pod{}) })
				same("update", func(s apistorage.Interface) error {
					return s.GuaranteedUpdate(ctx, key, &example.Pod{}, false, nil, nil, nil)
				})
				same("delete", func(s apistorage.Interface) error {
					return s.Delete(ctx, key, &example.Pod{}, nil, apistorage.ValidateAllObjectFunc, nil, apistorage.DeleteOptions{})
				})
			}
			same("list", func(s apistorage.Interface) error {
				return s.GetList(ctx, "/pods", fixture.At("", ""), &example.PodList{})
			})
		})
	}
}

// span is the keys of a span's attributes, and its events with the keys of theirs.
type span struct{ attributes, events []string }

func spansOf(t *testing.T, requests func(context.Context)) map[string]span {
	recorder := tracetest.NewSpanRecorder()
	ctx, root := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)).Tracer("test").Start(t.Context(), "request")
	defer root.End()
	requests(ctx)
	spans := map[string]span{}
	for _, ended := range recorder.Ended() {
		var s span
		for _, attribute := range ended.Attributes() {
			s.attributes = append(s.attributes, string(attribute.Key))
		}
		for _, event := range ended.Events() {
			text := event.Name
			for _, attribute := range event.Attributes {
				text += " " + string(attribute.Key)
			}
			s.events = append(s.events, text)
		}
		spans[ended.Name()] = s
	}
	return spans
}

// This test runs before the parallel ones. One of those has an old etcd, after which upstream refuses every watch-list of the process.
func TestSpansHaveUpstreamsEventsAndAttributes(t *testing.T) {
	config := fixture.Config(rig.Etcd(t, rig.New).URL)
	theirCache, _ := kube137.Decorate(t, registry.StorageWithCacher(), config)
	ourCache, _ := kube137.Decorate(t, freshet.Decorator(), config)
	theirStore, ourStore := uncachedPair(t, config)
	fixture.Eventually(t, "upstream knows its etcd", func() bool {
		return fixture.Next(t, fixture.Watch(t, theirCache, fixture.WatchList(""))).Type == watch.Bookmark
	})
	requests := func(cache, store apistorage.Interface, id string) func(context.Context) {
		return func(ctx context.Context) {
			key := "/pods/" + id
			pod := &example.Pod{}
			require.NoError(t, cache.Create(ctx, key, fixture.Pod(id, ""), pod, 0))
			relabel := apistorage.SimpleUpdate(func(runtime.Object) (runtime.Object, error) { return fixture.Pod(id, "a=b"), nil })
			require.NoError(t, store.GuaranteedUpdate(ctx, key, pod, false, nil, relabel, nil))
			require.NoError(t, cache.Get(ctx, key, apistorage.GetOptions{ResourceVersion: pod.ResourceVersion}, pod))
			require.NoError(t, store.Get(ctx, key, apistorage.GetOptions{}, pod))
			require.NoError(t, cache.GetList(ctx, "/pods", fixture.At("", ""), &example.PodList{}))
			require.NoError(t, store.GetList(ctx, "/pods", fixture.At("", ""), &example.PodList{}))
			w, err := cache.Watch(ctx, "/pods", fixture.WatchList(""))
			require.NoError(t, err)
			w.Stop()
		}
	}
	theirs := spansOf(t, requests(theirCache, theirStore, "ns/a"))
	ours := spansOf(t, requests(ourCache, ourStore, "ns/b"))
	for _, name := range []string{
		"Create etcd3", "Get etcd3", "GuaranteedUpdate etcd3", "List(recursive=true) etcd3", "cacher.Get", "cacher.GetList", "cacher.Watch",
	} {
		require.NotEmpty(t, theirs[name].attributes, name)
		require.Subset(t, ours[name].attributes, theirs[name].attributes, name)
		// Freshet does not grow its result in steps.
		events := slices.DeleteFunc(theirs[name].events, func(event string) bool { return event == "Resized result" })
		common := slices.DeleteFunc(slices.Clone(ours[name].events), func(event string) bool { return !slices.Contains(events, event) })
		require.Equal(t, strings.Join(events, ", "), strings.Join(common, ", "), name)
	}
	require.Equal(t, []string{"Listed items from etcd count waited-for-etcd"}, ours["List(recursive=true) etcd3"].events)
}
