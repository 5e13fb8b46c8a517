package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/term"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/command/inspect"
)

const (
	// inspectTimeout holds unless --request-timeout is set.
	inspectTimeout = 30 * time.Second
	clearScreen    = "\x1b[H\x1b[2J"
)

type inspectOptions struct {
	files     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides
	output    string
	watch     bool
	interval  time.Duration
}

func inspectFlags(opts *inspectOptions) *pflag.FlagSet {
	opts.files = clientcmd.NewDefaultClientConfigLoadingRules()
	opts.files.MigrationRules = nil // These would write to the user's home.
	flags := newFlagSet("inspect")
	flags.StringVarP(&opts.output, "output", "o", "table", "`format`: table or json")
	flags.BoolVarP(&opts.watch, "watch", "w", false, "refresh until interrupted")
	flags.DurationVar(&opts.interval, "interval", 2*time.Second, "the pause between refreshes")
	flags.StringVar(&opts.files.ExplicitPath, clientcmd.RecommendedConfigPathFlag, "", "kubeconfig `file`; by default, as for kubectl")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.ContextOverrideFlags.Namespace.LongName = "" // A report has no namespace.
	clientcmd.BindOverrideFlags(&opts.overrides, flags, names)
	return flags
}

func inspectServer(ctx context.Context, args []string) error {
	var opts inspectOptions
	err := parseFlags(inspectFlags(&opts), args)
	switch {
	case err != nil:
		return err
	case opts.output != "table" && opts.output != "json":
		return usageError{fmt.Errorf("--output %q is neither table nor json", opts.output)}
	case opts.interval <= 0:
		return usageError{errors.New("--interval must be positive")}
	}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(opts.files, &opts.overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return usageError{errors.New("no server is configured: use --kubeconfig or --server, or set KUBECONFIG")}
	}
	if err != nil {
		return err
	}
	config.Timeout = cmp.Or(config.Timeout, inspectTimeout)
	config.WarningHandler = rest.NoWarnings{}

	err = opts.show(ctx, config)
	if err != nil || !opts.watch {
		return err
	}
	for group.Sleep(ctx, opts.interval) {
		// A server that restarts is a thing to watch, so only the first failure ends the command.
		if err := opts.show(ctx, config); err != nil && ctx.Err() == nil {
			complain(err)
		}
	}
	return nil
}

func (opts *inspectOptions) show(ctx context.Context, config *rest.Config) error {
	found, sent, err := inspect.Fetch(ctx, config)
	switch {
	case err != nil:
		return err
	case opts.output == "json":
		return inspect.WriteJSON(os.Stdout, sent)
	case opts.watch && term.IsTerminal(int(os.Stdout.Fd())):
		fmt.Print(clearScreen)
	case opts.watch:
		fmt.Println("---", time.Now().UTC().Format(time.RFC3339))
	}
	return inspect.WriteTables(os.Stdout, found)
}
