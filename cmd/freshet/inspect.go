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

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/command/inspect"
)

const clearScreen = "\x1b[H\x1b[2J"

type inspectOptions struct {
	clientOptions
	output   string
	resource string
	watch    bool
	interval time.Duration
	gate     bool
	wait     time.Duration
}

func inspectFlags(opts *inspectOptions) *pflag.FlagSet {
	flags := newFlagSet("inspect")
	flags.StringVarP(&opts.output, "output", "o", "table", "`format`: table or json")
	flags.StringVarP(&opts.resource, "resource", "r", "", "show only this `resource`, such as pods or deployments.apps")
	flags.BoolVarP(&opts.watch, "watch", "w", false, "refresh until interrupted")
	flags.DurationVar(&opts.interval, "interval", 2*time.Second, "the pause between refreshes")
	flags.BoolVar(&opts.gate, "require-alike", false, "fail unless the server has shadows, and each is alike")
	flags.DurationVar(&opts.wait, "wait", 0, "with --require-alike: how long to wait until all that is stored now is alike, such as 10m")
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
	case opts.wait < 0 || opts.wait > 0 && !opts.gate:
		return usageError{errors.New("--wait must be positive, and needs --require-alike")}
	case opts.gate && opts.watch:
		return usageError{errors.New("--watch never ends, so it cannot go with --require-alike: use --wait")}
	}
	config, err := opts.config()
	if err != nil {
		return err
	}
	if opts.gate {
		return opts.requireAlike(ctx, config)
	}
	err = opts.show(ctx, config)
	if err != nil || !opts.watch {
		return err
	}
	for group.Sleep(ctx, opts.interval) {
		// The watch should outlast a restart of the server, so only a failure of the first request ends the command.
		if err := opts.show(ctx, config); err != nil && ctx.Err() == nil {
			printError(err)
		}
	}
	return nil
}

// requireAlike prints the last report. While it waits, the server may be starting, or still be the old one.
func (opts *inspectOptions) requireAlike(ctx context.Context, config *rest.Config) error {
	deadline := time.Now().Add(opts.wait)
	// since is the server's time of its first report. With --wait, the verdict must cover every write before that
	// time.
	var since time.Time
	for printed := ""; ; {
		found, sent, err := opts.fetch(ctx, config)
		if since.IsZero() && opts.wait > 0 {
			since = found.Time
		}
		inspect.RequireProofSince(found, since)
		verdicts := inspect.VerdictsOf(found)
		obstacle := cmp.Or(err, verdicts.Err())
		if obstacle == nil || errors.Is(obstacle, inspect.ErrDiffers) || time.Until(deadline) <= 0 {
			if err != nil {
				return err
			}
			return errors.Join(opts.print(found, sent, config.Host), obstacle)
		}
		progress := obstacle.Error()
		if len(verdicts.NotYetCompared) > 0 {
			progress = fmt.Sprintf("%s (objects left: %d)", verdicts, verdicts.Pending)
		}
		if progress != printed {
			printError(fmt.Errorf("waiting: %s", progress))
		}
		printed = progress
		if !group.Sleep(ctx, min(opts.interval, time.Until(deadline))) {
			return fmt.Errorf("interrupted: %w", obstacle)
		}
	}
}

func (opts *inspectOptions) fetch(ctx context.Context, config *rest.Config) (report.Report, []byte, error) {
	found, sent, err := inspect.Fetch(ctx, config)
	if err != nil || opts.resource == "" {
		return found, sent, err
	}
	return inspect.Only(opts.resource, found, sent)
}

func (opts *inspectOptions) show(ctx context.Context, config *rest.Config) error {
	found, sent, err := opts.fetch(ctx, config)
	if err != nil {
		return err
	}
	return opts.print(found, sent, config.Host)
}

func (opts *inspectOptions) print(found report.Report, sent []byte, address string) error {
	switch {
	case opts.output == "json":
		return inspect.WriteJSON(os.Stdout, sent)
	case opts.watch && term.IsTerminal(int(os.Stdout.Fd())):
		fmt.Print(clearScreen)
	case opts.watch:
		fmt.Println("---", time.Now().UTC().Format(time.RFC3339))
	}
	return inspect.Write(os.Stdout, found, address)
}
