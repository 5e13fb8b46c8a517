// Command kube-apiserver is Kubernetes' own, with Freshet for its storage. It takes the same flags, and Freshet's.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	_ "time/tzdata" // CronJobs may name a time zone.

	"github.com/spf13/pflag"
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

var packedInformers = pflag.Bool("freshet-packed-informers", false,
	"Hold the objects of the server's own informers packed. This does not depend on --freshet-mode.")

// useFreshet is all that it takes. The aggregator's config is the one whose handler gets the requests.
func useFreshet(storage *freshet.Options, config *app.Config) error {
	return storage.ApplyTo(&config.Aggregator.GenericConfig.Config,
		&config.KubeAPIs.ControlPlane.Generic.RESTOptionsGetter,
		&config.ApiExtensions.GenericConfig.RESTOptionsGetter,
		&config.ApiExtensions.ExtraConfig.CRDRESTOptionsGetter)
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
	if err := registerVersion(); err != nil {
		return err
	}
	storage := freshet.NewOptions()
	opts, err := readFlags(ctx, storage)
	if err != nil {
		return err
	}
	newConfig := app.NewConfig
	if *packedInformers {
		newConfig = configWithPackedInformers
	}
	config, err := newConfig(opts)
	if err != nil {
		return err
	}
	if err := useFreshet(storage, config); err != nil {
		return err
	}
	return serve(ctx, config)
}

func readFlags(ctx context.Context, storage *freshet.Options) (opts options.CompletedOptions, err error) {
	raw := options.NewServerRunOptions()
	groups := raw.Flags()
	storage.AddFlags(groups.FlagSet("freshet"))
	raw.Flagz = flagz.NamedFlagSetsReader{FlagSets: groups}
	for _, flags := range groups.FlagSets {
		pflag.CommandLine.AddFlagSet(flags)
	}
	// By default, a bad value is followed by hundreds of lines of help.
	pflag.CommandLine.Init("kube-apiserver", pflag.ContinueOnError)
	if err := pflag.CommandLine.Parse(os.Args[1:]); errors.Is(err, pflag.ErrHelp) {
		os.Exit(0)
	} else if err != nil {
		return opts, err
	}
	printVersionIfAsked()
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
	return opts, errors.Join(append(opts.Validate(), storage.Validate()...)...)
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
