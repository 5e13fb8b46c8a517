package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/term"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/command/inspect"
)

const clearScreen = "\x1b[H\x1b[2J"

type inspectOptions struct {
	clientOptions
	output   string
	resource string
	watch    bool
	interval time.Duration
}

func inspectFlags(opts *inspectOptions) *pflag.FlagSet {
	flags := newFlagSet("inspect")
	flags.StringVarP(&opts.output, "output", "o", "table", "`format`: table or json")
	flags.StringVarP(&opts.resource, "resource", "r", "", "show only this `resource`, such as pods or deployments.apps")
	flags.BoolVarP(&opts.watch, "watch", "w", false, "refresh until interrupted")
	flags.DurationVar(&opts.interval, "interval", 2*time.Second, "the pause between refreshes")
	opts.addFlags(flags)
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
	config, err := opts.config()
	if err != nil {
		return err
	}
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
	if err == nil && opts.resource != "" {
		found, sent, err = inspect.Only(opts.resource, found, sent)
	}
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
	return inspect.Write(os.Stdout, found, config.Host)
}
