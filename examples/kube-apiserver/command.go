package main

// This file adapts Kubernetes' own command. That keeps its options to itself, so its flags are
// bound to another set of them, and its last step is replaced. All else about it stays.

import (
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apiserver/pkg/server/flagz"
	"k8s.io/apiserver/pkg/util/feature"
	cliflag "k8s.io/component-base/cli/flag"
	logs "k8s.io/component-base/logs/api/v1"
	"k8s.io/component-base/term"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-apiserver/app"
	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"

	"github.com/freshet-io/freshet"
)

// settings is what the flags say.
type settings struct {
	kube            *options.ServerRunOptions
	storage         *freshet.Options
	packedInformers bool
}

func newCommand() *cobra.Command {
	registerVersion()
	command := app.NewAPIServerCommand()
	s := &settings{kube: options.NewServerRunOptions(), storage: freshet.NewOptions()}
	s.takeOverFlags(command)
	command.RunE = s.run
	return command
}

func (s *settings) takeOverFlags(command *cobra.Command) {
	stock := command.Flags()
	command.ResetFlags()

	sections := s.kube.Flags()
	own := sections.FlagSet("freshet")
	s.storage.AddFlags(own)
	own.BoolVar(&s.packedInformers, "freshet-packed-informers", false,
		"Hold the objects of the server's own informers packed. This does not depend on --freshet-mode.")
	for _, section := range sections.FlagSets {
		command.Flags().AddFlagSet(section)
	}
	// The flags that are left, such as --version, belong to no options.
	stock.VisitAll(func(flag *pflag.Flag) {
		if command.Flags().Lookup(flag.Name) == nil {
			command.Flags().AddFlag(flag)
			sections.FlagSet("global").AddFlag(flag)
		}
	})

	s.kube.Flagz = flagz.NamedFlagSetsReader{FlagSets: sections}
	width, _, _ := term.TerminalSize(command.OutOrStdout()) // Without a terminal, lines are not wrapped.
	cliflag.SetUsageAndHelpFunc(command, sections, width)
}

// run gives the log lines and the metrics of the stock command, in its order.
func (s *settings) run(command *cobra.Command, _ []string) error {
	printVersionIfAsked()
	if err := logs.ValidateAndApply(s.kube.Logs, feature.DefaultFeatureGate); err != nil {
		return err
	}
	cliflag.PrintFlags(command.Flags())
	opts, err := s.kube.Complete(command.Context())
	if err != nil {
		return err
	}
	if err := utilerrors.NewAggregate(append(opts.Validate(), s.storage.Validate()...)); err != nil {
		return err
	}
	feature.DefaultMutableFeatureGate.AddMetrics()
	s.kube.GenericServerRunOptions.ComponentGlobalsRegistry.AddMetrics()

	klog.Infof("Version: %+v", buildVersion())
	var environment []any
	for _, name := range []string{"GOGC", "GOMAXPROCS", "GOTRACEBACK"} {
		environment = append(environment, name, os.Getenv(name))
	}
	klog.InfoS("Golang settings", environment...)
	return s.serve(command.Context(), opts)
}
