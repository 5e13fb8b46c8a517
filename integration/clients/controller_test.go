package clients

import (
	"context"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlconfig "sigs.k8s.io/controller-runtime/pkg/config"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// control runs a controller, which calls act with each object from its cache.
func control(t *testing.T, config *rest.Config, kind schema.GroupVersionKind, act func(context.Context, client.Client, client.Object) error) {
	blank := func() client.Object {
		obj := &unstructured.Unstructured{}
		obj.SetGroupVersionKind(kind)
		return obj
	}
	ctrllog.SetLogger(logr.Discard())
	mgr, err := manager.New(config, manager.Options{
		Metrics: metricsserver.Options{BindAddress: "0"}, Controller: ctrlconfig.Controller{SkipNameValidation: new(true)},
	})
	require.NoError(t, err)
	require.NoError(t, builder.ControllerManagedBy(mgr).For(blank()).Complete(
		reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			obj := blank()
			if err := mgr.GetCache().Get(ctx, req.NamespacedName, obj); err != nil {
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}
			return reconcile.Result{}, act(ctx, mgr.GetClient(), obj)
		})))
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, mgr.Start(t.Context())) })
	t.Cleanup(running.Wait)
}

func TestController(t *testing.T) {
	t.Parallel()
	onBothEtcds(t, func(t *testing.T, server *rig.Server, reads []string) {
		config, requests := record(server.Config, rig.Widgets)
		control(t, config, rig.Widget("").GroupVersionKind(), func(ctx context.Context, c client.Client, obj client.Object) error {
			return c.Status().Patch(ctx, obj, client.RawPatch(types.MergePatchType, []byte(`{"status":{"phase":"Done"}}`)))
		})
		widgets := server.Widgets(t)
		for _, name := range []string{"a", "b", "later"} {
			if name == "later" {
				rig.Create(t, widgets, name)
			}
			fixture.Eventually(t, name+" is reconciled", func() bool {
				widget, err := widgets.Get(t.Context(), name, metav1.GetOptions{})
				require.NoError(t, err)
				phase, _, _ := unstructured.NestedString(widget.Object, "status", "phase")
				return phase == "Done"
			})
		}
		require.Equal(t, reads, requests.seen())
	})
}
