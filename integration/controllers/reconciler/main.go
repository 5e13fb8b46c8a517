// Command reconciler is a controller-runtime reconciler of replica sets, which counts the ready pods that each owns.
package main

import (
	"context"
	"slices"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/freshet-io/freshet/controllercache"
	"github.com/freshet-io/freshet/integration/controllers/gauge"
)

const ownerIndex = "owner"

func main() { gauge.Run(start) }

func start(ctx context.Context, settings gauge.Settings) {
	log.SetLogger(logr.Discard())
	options := manager.Options{Metrics: metrics.Options{BindAddress: "0"}}
	options.Cache.SyncPeriod = &settings.Resync
	if settings.Packed {
		options.NewCache = controllercache.New
	}
	mgr, err := manager.New(settings.Server, options)
	gauge.Check(err)
	gauge.Check(mgr.GetFieldIndexer().IndexField(ctx, &corev1.Pod{}, ownerIndex, ownerUID))
	counter := &counter{client: mgr.GetClient(), ready: map[types.UID]int{}}
	gauge.Check(builder.ControllerManagedBy(mgr).For(&appsv1.ReplicaSet{}).Owns(&corev1.Pod{}).Complete(counter))
	go func() { gauge.Check(mgr.Start(ctx)) }()
	go func() { gauge.Report(gauge.Line{Synced: mgr.GetCache().WaitForCacheSync(ctx)}) }()
}

func ownerUID(pod client.Object) []string {
	if owner := metav1.GetControllerOf(pod); owner != nil {
		return []string{string(owner.UID)}
	}
	return nil
}

// counter has one worker.
type counter struct {
	client client.Client
	ready  map[types.UID]int
	total  int
}

func (c *counter) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	var set appsv1.ReplicaSet
	if err := c.client.Get(ctx, req.NamespacedName, &set); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	var pods corev1.PodList
	if err := c.client.List(ctx, &pods, client.InNamespace(set.Namespace), client.MatchingFields{ownerIndex: string(set.UID)}); err != nil {
		return reconcile.Result{}, err
	}
	ready := 0
	for i := range pods.Items {
		if slices.ContainsFunc(pods.Items[i].Status.Conditions, isReady) {
			ready++
		}
	}
	if change := ready - c.ready[set.UID]; change != 0 {
		c.ready[set.UID] = ready
		c.total += change
		gauge.Report(gauge.Line{ReadyPods: c.total})
	}
	return reconcile.Result{}, nil
}

func isReady(c corev1.PodCondition) bool {
	return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
}
