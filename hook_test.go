package freshet_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/registry/generic"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

func TestTheHookedResourcesOfKubeAPIServerArePrivate(t *testing.T) {
	etcd := fixture.Etcd(t, 0)
	for resource, private := range map[schema.GroupResource]bool{
		{Resource: "services"}:                       true,
		{Resource: "persistentvolumeclaims"}:         true,
		{Resource: "services", Group: "example.com"}: false,
	} {
		config := fixture.Config(etcd)
		config.GroupResource = resource
		store, _ := kube137.Decorate(t, freshet.Decorator(), config)
		fixture.Put(t, store, "ns/a", "")
		event := <-fixture.Watch(t, store, fixture.WatchList("")).ResultChan()
		_, plain := event.Object.(*example.Pod)
		require.Equal(t, private, plain, resource)
	}
}

func TestAnUndeclaredHookIsServedAndLogged(t *testing.T) {
	var log fixture.Log
	log.Capture(t)
	store := fixture.Registry()
	options := generic.RESTOptions{StorageConfig: fixture.Config(fixture.Etcd(t, 0)), Decorator: freshet.Decorator(), ResourcePrefix: "/pods"}
	require.NoError(t, store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: options}))
	t.Cleanup(store.Destroy)
	fixture.Eventually(t, "the store is ready", func() bool { return store.ReadinessCheck() == nil })
	store.Decorator = func(obj runtime.Object) {
		switch typed := obj.(type) {
		case *example.Pod:
			typed.Spec.Hostname = "defaulted"
		case *example.PodList:
			typed.Items[0].Labels["edited"] = "in place"
		}
	}
	below := store.Storage.Storage
	fixture.Put(t, below, "ns/a", "a=b")

	for range 2 {
		w, err := store.Watch(t.Context(), &metainternal.ListOptions{})
		require.NoError(t, err)
		require.Equal(t, "defaulted", fixture.Expect(t, w, "ADDED ns/a").Object.(*example.Pod).Spec.Hostname)
		w.Stop()
	}
	require.Equal(t, 1, strings.Count(log.String(), "freshet.WithPrivateObjects"))
	_, err := store.List(t.Context(), nil)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"a": "b"}, fixture.List(t, below, fixture.At("", "")).Items[0].Labels)
}
