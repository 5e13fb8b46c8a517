package main

import (
	"cmp"
	"errors"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// requestTimeout holds unless --request-timeout is set.
const requestTimeout = 30 * time.Second

// clientOptions has kubectl's flags for reaching a server.
type clientOptions struct {
	files     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides
}

func (opts *clientOptions) addFlags(flags *pflag.FlagSet) {
	opts.files = clientcmd.NewDefaultClientConfigLoadingRules()
	opts.files.MigrationRules = nil // These would write to the user's home.
	flags.StringVar(&opts.files.ExplicitPath, clientcmd.RecommendedConfigPathFlag, "", "kubeconfig `file`; by default, as for kubectl")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.ContextOverrideFlags.Namespace.LongName = "" // No command is limited to one.
	clientcmd.BindOverrideFlags(&opts.overrides, flags, names)
}

func (opts *clientOptions) config() (*rest.Config, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(opts.files, &opts.overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, usageError{errors.New("no server is configured: use --kubeconfig or --server, or set KUBECONFIG")}
	}
	if err != nil {
		return nil, err
	}
	config.Timeout = cmp.Or(config.Timeout, requestTimeout)
	config.WarningHandler = rest.NoWarnings{}
	return config, nil
}
