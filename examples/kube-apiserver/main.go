// Command kube-apiserver is Kubernetes' own, with Freshet for its storage. It takes the same flags.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	_ "time/tzdata" // CronJobs may name a time zone.

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/flagz"
	"k8s.io/component-base/compatibility"
	logs "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register"
	_ "k8s.io/component-base/metrics/prometheus/clientgo"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"

	"github.com/freshet-io/freshet"
)

// useFreshet is all that it takes.
func useFreshet(config *app.Config) {
	for _, getter := range []*generic.RESTOptionsGetter{
		&config.KubeAPIs.ControlPlane.Generic.RESTOptionsGetter,
		&config.Aggregator.GenericConfig.RESTOptionsGetter,
		&config.ApiExtensions.GenericConfig.RESTOptionsGetter,
		&config.ApiExtensions.ExtraConfig.CRDRESTOptionsGetter,
	} {
		*getter = freshet.Wrap(*getter)
	}
}

func main() {
	err := run(server.SetupSignalContext())
	klog.Flush()
	if err != nil {
		fmt.Fprintln(os.Stderr, "kube-apiserver:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	opts, err := readFlags(ctx)
	if err != nil {
		return err
	}
	config, err := app.NewConfig(opts)
	if err != nil {
		return err
	}
	useFreshet(config)
	return serve(ctx, config)
}

func readFlags(ctx context.Context) (opts options.CompletedOptions, err error) {
	raw := options.NewServerRunOptions()
	groups := raw.Flags()
	raw.Flagz = flagz.NamedFlagSetsReader{FlagSets: groups}
	for _, flags := range groups.FlagSets {
		pflag.CommandLine.AddFlagSet(flags)
	}
	pflag.Parse()
	if pflag.NArg() > 0 {
		return opts, fmt.Errorf("%q is no flag", pflag.Arg(0))
	}

	// The gates and the emulated version take effect here, and the rest depends on them.
	components := raw.GenericServerRunOptions.ComponentGlobalsRegistry
	if err := components.Set(); err != nil {
		return opts, err
	}
	if err := logs.ValidateAndApply(raw.Logs, components.FeatureGateFor(compatibility.DefaultKubeComponent)); err != nil {
		return opts, err
	}
	opts, err = raw.Complete(ctx)
	if err != nil {
		return opts, err
	}
	return opts, errors.Join(opts.Validate()...)
}

func serve(ctx context.Context, config *app.Config) error {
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
