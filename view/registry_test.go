package view_test

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

// redact is a registry's hook. Like most, it skips what is of no type that it knows, such as a watch's wrapper.
func redact(obj runtime.Object) {
	switch typed := obj.(type) {
	case *example.PodList:
		for i := range typed.Items {
			redact(&typed.Items[i])
		}
	case *example.Pod:
		switch typed.Labels["in"] {
		case "password":
			typed.Labels["in"] = "redacted"
		case "private":
			typed.Labels["hidden"] = "yes"
		case "panic":
			panic("the author's fault")
		default:
			typed.Labels["in"] += "-once"
		}
	}
}

func TestAViewOfARegistryGetsWhatItsHookLeaves(t *testing.T) {
	t.Parallel()
	for name, decorator := range map[string]generic.StorageDecorator{
		"Freshet": freshet.Decorator(), "upstream's cache": registry.StorageWithCacher(), "upstream's store": generic.UndecoratedStorage,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := fixture.Registry()
			store.Decorator = redact
			stored := generic.RESTOptions{StorageConfig: fixture.Config(fixture.Etcd(t, 0)), Decorator: decorator, ResourcePrefix: "/pods"}
			require.NoError(t, store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: stored}))
			t.Cleanup(store.Destroy)
			write := func(prefix string) {
				fixture.Put(t, store.Storage.Storage, prefix+"hidden", "in=private")
				fixture.Put(t, store.Storage.Storage, prefix+"plain", "in=text")
				fixture.Put(t, store.Storage.Storage, prefix+"secret", "in=password,uses="+prefix[len("ns/"):]+"secret")
			}
			write("ns/listed-")
			plain := ready(t, view.FromRegistry[pod](store))
			joined := readyWith(t, view.FromRegistry[pod](store), joinBy(share(t, view.FromRegistry[pod](store)), new(atomic.Int64)))
			write("ns/watched-")

			for _, c := range []client{plain, joined} {
				fixture.Eventually(t, "the last write is shown", func() bool {
					last, err := c.get("ns/watched-secret")
					return err == nil && last.Labels["out"] != ""
				})
				require.Equal(t, []string{"ns/listed-plain", "ns/listed-secret", "ns/watched-plain", "ns/watched-secret"}, c.ids(options{}))
				for _, id := range []string{"ns/listed-secret", "ns/watched-secret"} {
					shown, err := c.get(id)
					require.NoError(t, err)
					require.Equal(t, "redacted", shown.Labels["out"], id)
				}
			}
			for _, id := range []string{"ns/listed-plain", "ns/watched-plain"} {
				shown, err := plain.get(id)
				require.NoError(t, err)
				require.Equal(t, "text-once", shown.Labels["out"], id)
			}
			below := fixture.List(t, store.Storage.Storage, fixture.At("", "in=password"))
			require.Len(t, below.Items, 2)
			require.Equal(t, "password", below.Items[0].Labels["in"], "the hook must not edit the cached object")

			fixture.Put(t, store.Storage.Storage, "ns/bad", "in=panic")
			fixture.Eventually(t, "a panic in the hook makes a bad object", func() bool {
				_, err := plain.List(t.Context(), nil)
				return err != nil
			})
		})
	}
}
