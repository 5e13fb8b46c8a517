// Command reconciler runs a controller-runtime manager on Freshet's cache, against the cluster in your kubeconfig.
package main

import (
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/freshet-io/freshet/controllercache"
)

func main() {
	log.SetLogger(klog.Background())
	mgr, err := newManager(config.GetConfigOrDie(), manager.Options{Metrics: metrics.Options{BindAddress: "127.0.0.1:8080"}})
	if err != nil {
		klog.Exit(err)
	}
	if err := addGreeter(mgr); err != nil {
		klog.Exit(err)
	}
	if err := mgr.Start(signals.SetupSignalHandler()); err != nil {
		klog.Exit(err)
	}
}

func newManager(cluster *rest.Config, opts manager.Options) (manager.Manager, error) {
	opts.NewCache = controllercache.New // This is the only line for Freshet.

	// This example has no generated types, and controller-runtime caches unstructured objects only on request.
	opts.Client.Cache = &client.CacheOptions{Unstructured: true}
	return manager.New(cluster, opts)
}
