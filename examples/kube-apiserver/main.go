// Command kube-apiserver is Kubernetes' own, with Freshet for its storage. It takes the same flags, and Freshet's.
package main

import (
	"context"
	"os"
	_ "time/tzdata" // CronJobs may name a time zone.

	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"          // It adds --logging-format=json.
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // It adds the metrics of clients and informers.
	_ "k8s.io/component-base/metrics/prometheus/version"  // It adds kubernetes_build_info.
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"

	"github.com/freshet-io/freshet"
)

func main() { os.Exit(cli.Run(newCommand())) }

// useFreshet is all that it takes. The aggregator's config is the one whose handler gets the requests.
func useFreshet(storage *freshet.Options, config *app.Config) error {
	return storage.ApplyTo(&config.Aggregator.GenericConfig.Config,
		&config.KubeAPIs.ControlPlane.Generic.RESTOptionsGetter,
		&config.ApiExtensions.GenericConfig.RESTOptionsGetter,
		&config.ApiExtensions.ExtraConfig.CRDRESTOptionsGetter)
}

// serve stands in for app.Run, which has no hook between making a config and using it.
func (s *settings) serve(ctx context.Context, opts options.CompletedOptions) (err error) {
	// The informers' metrics have this label.
	opts.InformerName, err = cache.NewInformerName("kube-apiserver")
	if err != nil {
		return err
	}
	newConfig := app.NewConfig
	if s.packedInformers {
		newConfig = configWithPackedInformers
	}
	config, err := newConfig(opts)
	if err != nil {
		return err
	}
	if err := useFreshet(s.storage, config); err != nil {
		return err
	}
	complete, err := config.Complete()
	if err != nil {
		return err
	}
	chain, err := app.CreateServerChain(complete)
	if err != nil {
		return err
	}
	chain.GenericAPIServer.Handler.NonGoRestfulMux.Handle("/debug/freshet", freshet.DebugHandler())
	runnable, err := chain.PrepareRun()
	if err != nil {
		return err
	}
	return runnable.Run(ctx)
}
