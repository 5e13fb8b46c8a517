// Command kubernetes runs Kubernetes' deployment, replica set and endpoint slice controllers.
package main

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubernetes/pkg/controller/deployment"
	"k8s.io/kubernetes/pkg/controller/endpointslice"
	"k8s.io/kubernetes/pkg/controller/replicaset"

	"github.com/freshet-io/freshet/informer"
	"github.com/freshet-io/freshet/integration/controllers/gauge"
)

// These are kube-controller-manager's defaults.
const (
	workers           = 5
	endpointsPerSlice = 100
)

func main() { gauge.Run(start) }

func start(ctx context.Context, settings gauge.Settings) {
	settings.Server.ContentType = runtime.ContentTypeProtobuf
	settings.Server.QPS = -1 // The first run writes the status of every workload.
	client := kubernetes.NewForConfigOrDie(settings.Server)
	factory := informers.NewSharedInformerFactory(client, settings.Resync)
	core, apps, slices := factory.Core().V1(), factory.Apps().V1(), factory.Discovery().V1().EndpointSlices()
	if settings.Packed {
		gauge.Check(informer.Register(factory, core.Pods(), core.Services(), core.Nodes(), apps.Deployments(), apps.ReplicaSets(), slices))
	}

	deployments, err := deployment.NewDeploymentController(ctx, apps.Deployments(), apps.ReplicaSets(), core.Pods(), client)
	gauge.Check(err)
	replicaSets := replicaset.NewReplicaSetController(ctx, apps.ReplicaSets(), core.Pods(), client, replicaset.BurstReplicas)
	endpointSlices := endpointslice.NewController(ctx, core.Pods(), core.Services(), core.Nodes(), slices, endpointsPerSlice, client, 0)

	factory.StartWithContext(ctx)
	go deployments.Run(ctx, workers)
	go replicaSets.Run(ctx, workers)
	go endpointSlices.Run(ctx, workers)
	go func() { gauge.Report(gauge.Line{Synced: factory.WaitForCacheSyncWithContext(ctx).Err == nil}) }()
}
