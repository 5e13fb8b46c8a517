package clients

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// It is not parallel, because it sets a feature gate of the process, which every other test's informer reads.
func TestClientsSyncWithEachKindOfView(t *testing.T) {
	fleet := rig.StartFleet(t)
	gv := schema.GroupVersion{Group: "fleet.example.com", Version: "v1"}
	var existing []string
	add := func(t *testing.T) {
		name := fmt.Sprint("n", len(existing))
		machine := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"address": name, "ready": true}}}
		machine.SetGroupVersionKind(gv.WithKind("Machine"))
		machine.SetName(name)
		_, err := fleet.Client.Resource(gv.WithResource("machines")).Namespace("default").Create(t.Context(), machine, metav1.CreateOptions{})
		require.NoError(t, err)
		fleet.Export(t, name)
		existing = append(existing, name)
	}
	add(t)
	add(t)

	for kind, plural := range map[string]string{"Endpoint": "endpoints", "Replica": "replicas", "Device": "devices"} {
		for _, reads := range [][]string{{"watch-list"}, {"list", "watch"}} {
			t.Run(fmt.Sprint(plural, reads), func(t *testing.T) {
				featuretesting.SetFeatureDuringTest(t, features.WatchListClient, reads[0] == "watch-list")
				resource := gv.WithResource(plural)
				fixture.Eventually(t, "the view has them all", func() bool {
					return len(names(t, fleet.Client.Resource(resource))) == len(existing)
				})

				config, byInformer := record(fleet.Config, resource)
				store := inform(t, config, resource)
				require.Len(t, store.List(), len(existing))
				var reconciled sync.Map
				config, byController := record(fleet.Config, resource)
				control(t, config, gv.WithKind(kind), func(_ context.Context, _ client.Client, obj client.Object) error {
					reconciled.Store(obj.GetName(), true)
					return nil
				})
				haveAll := func() bool {
					return len(store.List()) == len(existing) && !slices.ContainsFunc(existing, func(name string) bool {
						_, seen := reconciled.Load(name)
						return !seen
					})
				}
				fixture.Eventually(t, "both have what existed", haveAll)
				add(t)
				fixture.Eventually(t, "both have what came later", haveAll)
				require.Equal(t, reads, byInformer.seen())
				require.Equal(t, reads, byController.seen())
			})
		}
	}
	fleet.Signal(syscall.SIGTERM)
	require.Zero(t, fleet.Wait(), fleet.Stderr.String())
}
