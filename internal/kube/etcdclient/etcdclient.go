// Package etcdclient touches the globals that upstream keeps for its etcd clients.
// It is apart from package kube, so that a cache does not import the etcd client.
package etcdclient

import (
	"context"
	"errors"
	"sync"

	grpcprom "github.com/grpc-ecosystem/go-grpc-middleware/providers/prometheus"
	"github.com/prometheus/client_golang/prometheus"
	clientv3 "go.etcd.io/etcd/client/v3"
	apistorage "k8s.io/apiserver/pkg/storage"
	apifeature "k8s.io/apiserver/pkg/storage/feature"
	_ "k8s.io/apiserver/pkg/storage/storagebackend/factory" // It must register the gRPC metrics before we do, or it panics.
	"k8s.io/component-base/metrics/legacyregistry"
)

// Metrics returns the collector that upstream's client records in.
var Metrics = sync.OnceValue(func() *grpcprom.ClientMetrics {
	ours := grpcprom.NewClientMetrics()
	err := legacyregistry.Registerer().Register(ours)
	if taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](err); ok {
		if theirs, ok := taken.ExistingCollector.(*grpcprom.ClientMetrics); ok {
			return theirs
		}
	}
	return ours
})

// AnnounceProgressSupport tells upstream's global checker that progress requests work. Priority and fairness reads
// that checker, and otherwise prices every consistent list as a scan of etcd. A lack of support is never announced:
// the checker would keep that for good, and upstream's stores in this process would refuse watch-lists on any etcd.
func AnnounceProgressSupport() {
	apifeature.DefaultFeatureSupportChecker.CheckClient(context.Background(), checkedCluster{}, apistorage.RequestWatchProgress)
}

// checkedCluster hands a result to upstream's checker, which takes only clients.
type checkedCluster struct{}

func (checkedCluster) Endpoints() []string { return []string{"freshet:checked"} }

func (checkedCluster) Status(context.Context, string) (*clientv3.StatusResponse, error) {
	return &clientv3.StatusResponse{Version: "3.5.13"}, nil
}
