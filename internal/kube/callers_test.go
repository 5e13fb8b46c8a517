package kube_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/server/options"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/freshet-io/freshet/internal/kube"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// spy is storage whose watch tells who has called it.
type spy struct {
	apistorage.Interface
	belowRegistry bool
	byHookReader  chan bool
}

func (s *spy) Watch(context.Context, string, apistorage.ListOptions) (watch.Interface, error) {
	s.belowRegistry = kube.CalledThroughOtherStorage()
	return s, nil
}

func (s *spy) ResultChan() <-chan watch.Event {
	s.byHookReader <- kube.CalledByHookReader()
	ended := make(chan watch.Event)
	close(ended)
	return ended
}

func (*spy) Stop() {}

func TestARegistryAndItsHookAreRecognised(t *testing.T) {
	for _, hook := range []func(runtime.Object){nil, func(runtime.Object) {}} {
		s := &spy{byHookReader: make(chan bool, 1)}
		store := &registry.Store{
			Storage: registry.DryRunnableStorage{Storage: s}, Decorator: hook,
			KeyRootFunc: func(context.Context) string { return "/pods" },
		}
		w, err := store.WatchPredicate(t.Context(), apistorage.Everything, "", nil)
		require.NoError(t, err)
		<-w.ResultChan()
		require.True(t, s.belowRegistry, "upstream has moved its registry")
		require.Equal(t, hook != nil, <-s.byHookReader, "upstream reads a hook's watch in another way")
	}

	direct := &spy{}
	_, _ = direct.Watch(t.Context(), "", apistorage.ListOptions{})
	require.False(t, direct.belowRegistry)
}

func TestTheWatchCacheFlagShowsInTheChoiceOfDecorator(t *testing.T) {
	for enabled, want := range map[bool]generic.StorageDecorator{true: registry.StorageWithCacher(), false: generic.UndecoratedStorage} {
		etcd := options.NewEtcdOptions(storagebackend.NewDefaultConfig("/registry", fixture.Codec))
		etcd.EnableWatchCache = enabled
		getter := etcd.CreateRESTOptionsGetter(&options.SimpleStorageFactory{StorageConfig: etcd.StorageConfig}, nil)
		chosen, err := getter.GetRESTOptions(fixture.Pods, nil)
		require.NoError(t, err)
		wanted, _ := kube.Locate(want)
		got, _ := kube.Locate(chosen.Decorator)
		require.NotZero(t, wanted)
		require.Equal(t, wanted, got)
	}
}
