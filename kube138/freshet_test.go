package freshet

import (
	"encoding/binary"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	gotypes "go/types"
	"hash/crc32"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/apis/example"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/server"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	suite "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/storage/value/compression"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	gatetesting "k8s.io/component-base/featuregate/testing"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

func open(t *testing.T, decorator generic.StorageDecorator, config *storagebackend.ConfigForResource) apistorage.Interface {
	store, destroy, err := decorator(config, "/pods", fixture.Key, suite.PodReverseKeyFunc("/pods", true), fixture.NewPod, fixture.NewPodList, fixture.Attrs, nil, nil)
	require.NoError(t, err)
	t.Cleanup(destroy)
	fixture.Eventually(t, "the store is ready", func() bool { return store.ReadinessCheck() == nil })
	return store
}

// exported returns the types of a package's exported functions and types, by name.
func exported(t *testing.T, dir string) map[string]string {
	files, err := filepath.Glob(filepath.Join(dir, "*.go"))
	require.NoError(t, err)
	all := map[string]string{}
	for _, name := range slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		ast.FileExports(file)
		ast.Inspect(file, func(node ast.Node) bool {
			switch declared := node.(type) {
			case *ast.FuncDecl:
				if declared.Recv == nil {
					all[declared.Name.Name] = gotypes.ExprString(declared.Type)
				}
				return false
			case *ast.TypeSpec:
				all[declared.Name.Name] = gotypes.ExprString(declared.Type)
			case *ast.ValueSpec:
				all[declared.Names[0].Name] = "a value"
			}
			return true
		})
	}
	return all
}

func TestItHasTheNamesOfTheRootPackage(t *testing.T) {
	require.Contains(t, exported(t, "."), "Wrap")
	require.Equal(t, exported(t, ".."), exported(t, "."))
}

func TestWrapKeepsAnUncachedResourceSo(t *testing.T) {
	config := fixture.Config(fixture.Etcd(t, 0))
	for want, decorator := range map[reflect.Type]generic.StorageDecorator{
		reflect.TypeFor[rawStore]():    generic.UndecoratedStorage,
		reflect.TypeFor[cachedStore](): registry.StorageWithCacher(),
	} {
		opts, err := Wrap(generic.RESTOptions{Decorator: decorator}).GetRESTOptions(fixture.Pods, nil)
		require.NoError(t, err)
		store := open(t, opts.Decorator, config)
		require.Equal(t, want, reflect.TypeOf(store))

		fixture.Put(t, store, "ns/a", "")
		derived, err := view.New(view.Config[*example.Pod]{
			Source: view.FromStore[*example.Pod](store), Resource: schema.GroupResource{Resource: "copies"}, Singular: "copy", Namespaced: true,
			New: fixture.NewPod, NewList: fixture.NewPodList, Convert: func(pod *example.Pod) (runtime.Object, error) { return pod, nil },
		})
		require.NoError(t, err)
		t.Cleanup(derived.Destroy)
		fixture.Eventually(t, "the view is ready", func() bool { return derived.ReadinessCheck() == nil })
		_, err = derived.Get(apirequest.WithNamespace(t.Context(), "ns"), "a", &metav1.GetOptions{})
		require.NoError(t, err)
	}
}

func compressing(config *storagebackend.ConfigForResource) *storagebackend.ConfigForResource {
	config.CompressionRule = compression.Rule{Algorithm: compression.AlgorithmDeflate}
	return config
}

func TestCompressedValuesAreReadWithCompressionOff(t *testing.T) {
	etcd := fixture.Etcd(t, 0)
	client := fixture.Client(t, etcd)
	stored := func() string {
		resp, err := client.KV.Get(t.Context(), "/registry/pods/ns/a")
		require.NoError(t, err)
		return string(resp.Kvs[0].Value)
	}
	fixture.Put(t, open(t, Decorator(), compressing(fixture.Config(etcd))), "ns/a", "a=b")
	frame := stored()
	require.True(t, strings.HasPrefix(frame, "\x00k8s"))

	plain := open(t, Decorator(), fixture.Config(etcd))
	require.Equal(t, []string{"ns/a"}, fixture.IDs(fixture.List(t, plain, fixture.At("", "a=b"))))
	require.Equal(t, []string{"ns/a"}, fixture.IDs(fixture.List(t, open(t, uncached(""), fixture.Config(etcd)), fixture.At("", "a=b"))))
	unsafely := func() error {
		return plain.Delete(t.Context(), "/pods/ns/a", &example.Pod{}, nil, nil, nil, apistorage.DeleteOptions{ExpectTransformOrDecodeError: true})
	}
	require.True(t, apistorage.IsInvalidObj(unsafely()))
	fixture.Put(t, plain, "ns/a", "a=b")
	require.True(t, strings.HasPrefix(stored(), "{"), "an update that changes nothing migrates the value")

	// An intact frame with an algorithm of a later release is not corrupt. One with a wrong checksum is.
	later := []byte(frame)
	later[4] = 0x7f
	put := func() {
		_, err := client.Put(t.Context(), "/registry/pods/ns/a", string(later))
		require.NoError(t, err)
	}
	put()
	require.NoError(t, unsafely())
	binary.LittleEndian.PutUint32(later[5:], crc32.Checksum(slices.Concat(later[:5], later[9:]), crc32.MakeTable(crc32.Castagnoli)))
	put()
	require.ErrorContains(t, unsafely(), "unsupported storage compression algorithm")
	require.False(t, apistorage.IsCorruptObject(plain.Get(t.Context(), "/pods/ns/a", apistorage.GetOptions{}, &example.Pod{})))
}

func TestWatchCacheMaxEventsBoundsTheHistory(t *testing.T) {
	config := fixture.Config(fixture.Etcd(t, 0))
	config.WatchCacheMaxEvents = 2
	store := open(t, Decorator(WithCatchUpRevisions(0)), config)
	var versions []string
	for _, id := range []string{"ns/a", "ns/b", "ns/c", "ns/d"} {
		versions = append(versions, fixture.Put(t, store, id, ""))
	}
	fixture.List(t, store, fixture.At("", ""))
	fixture.Expect(t, fixture.Watch(t, store, fixture.At(versions[1], "")), "ADDED ns/c", "ADDED ns/d")
	fixture.Expect(t, fixture.Watch(t, store, fixture.At(versions[0], "")), "ERROR 410")
}

func TestTheGateDecidesWhetherConsistentGetsComeFromTheCache(t *testing.T) {
	const clients, each = 32, 20
	for _, on := range []bool{true, false} {
		t.Run(fmt.Sprint(on), func(t *testing.T) {
			gatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.ConsistentGetFromCache, on)
			config := compressing(fixture.Config(fixture.Etcd(t, 0)))
			config.GroupResource.Resource = fixture.Unique(t)
			store := open(t, Decorator(), config)
			fixture.Put(t, store, "ns/a", "")
			fixture.List(t, store, fixture.At("", ""))
			gets := func() float64 {
				return fixture.Metric(t, "etcd_requests_total", "operation=get", "resource="+config.GroupResource.Resource)
			}
			before := gets()
			var readers sync.WaitGroup
			for range clients {
				readers.Go(func() {
					for range each {
						assert.NoError(t, store.Get(t.Context(), "/pods/ns/a", apistorage.GetOptions{}, &example.Pod{}))
					}
				})
			}
			readers.Wait()
			require.Equal(t, on, gets()-before < clients*each)
		})
	}
}

func TestAWatchWithoutPreviousValuesReadsNone(t *testing.T) {
	etcd := fixture.Etcd(t, 0)
	client := fixture.Client(t, etcd)
	identify := func(string) (string, string, error) { return "a", "ns", nil }
	store := newRawStore(fixture.Store(t, fixture.Config(etcd)), fixture.NewPod, identify)
	unreadable, err := client.Put(t.Context(), "/registry/pods/ns/a", "no object")
	require.NoError(t, err)
	opts := fixture.At(fmt.Sprint(unreadable.Header.Revision), "")
	with := fixture.Watch(t, store, opts)
	opts.WatchWithoutPrevKV = true
	without := fixture.Watch(t, store, opts)
	_, err = client.Delete(t.Context(), "/registry/pods/ns/a")
	require.NoError(t, err)
	fixture.Put(t, store, "ns/a", "")
	fixture.Put(t, store, "ns/a", "a=b")
	fixture.Expect(t, with, "ERROR 500")
	fixture.Expect(t, without, "DELETED ns/a", "ADDED ns/a", "MODIFIED ns/a")

	opts.Predicate = fixture.At("", "a=b").Predicate
	_, err = store.Watch(t.Context(), "/pods", opts)
	require.ErrorContains(t, err, "requires an empty predicate")
}

func TestAShadowAgreesWithUpstream(t *testing.T) {
	config := fixture.Config(fixture.Etcd(t, 0))
	config.GroupResource.Resource = fixture.Unique(t)
	options := NewOptions()
	options.Mode = "shadow"
	apiserver := server.NewConfig(serializer.NewCodecFactory(runtime.NewScheme()))
	apiserver.RESTOptionsGetter = generic.RESTOptions{Decorator: registry.StorageWithCacher()}
	require.NoError(t, options.ApplyTo(apiserver))
	opts, err := apiserver.RESTOptionsGetter.GetRESTOptions(config.GroupResource, nil)
	require.NoError(t, err)
	store := open(t, opts.Decorator, config)

	counted := func(name, kind string) float64 {
		return fixture.Metric(t, name, "resource="+config.GroupResource.Resource, "kind="+kind)
	}
	writes := 0
	for _, kind := range []string{"get", "list", "event"} {
		fixture.Eventually(t, "some are compared", func() bool {
			writes++
			fixture.Put(t, store, "ns/a", fmt.Sprint("v=", writes))
			require.NoError(t, store.Get(t.Context(), "/pods/ns/a", apistorage.GetOptions{}, fixture.NewPod()))
			fixture.List(t, store, fixture.At("", ""))
			fixture.Delete(t, store, "ns/a")
			return counted("freshet_shadow_comparisons_total", kind) > 10
		})
		require.Zero(t, counted("freshet_shadow_differences_total", kind))
	}
}
