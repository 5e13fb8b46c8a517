// Command freshet serves custom resources from Freshet, probes etcd clusters, inspects servers, and migrates owner
// references.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/pflag"
	"google.golang.org/grpc/grpclog"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/command/inspect"
	"github.com/freshet-io/freshet/internal/monitor"
)

const usage = `Usage:
  freshet serve [flags]     run an apiserver for custom resources
  freshet probe [flags]     tell what an etcd cluster can do
  freshet inspect [flags]   show what a server's caches hold, and who is slow
  freshet migrate-owners [flags]
                            give references to a view's objects their own UIDs
  freshet version           print this command's version

"freshet COMMAND --help" lists the flags.
A failure is one line on standard error. The exit code is 2 for a mistake on
the command line, and 1 for any other failure.
`

const useACommand = `use "serve", "probe", "inspect", "migrate-owners" or "version"`

// usageError is a mistake on the command line.
type usageError struct{ error }

func main() {
	// gRPC logs each failed connection attempt, which Freshet reports itself.
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	err := run(ctx, os.Args[1:])
	klog.Flush()
	if err == nil || errors.Is(err, pflag.ErrHelp) {
		return
	}
	printError(err)
	if errors.As(err, new(usageError)) {
		os.Exit(2)
	}
	os.Exit(1)
}

// printError prints an error as one line. It escapes the text, which may come from a server.
func printError(err error) {
	fmt.Fprintln(os.Stderr, "freshet:", inspect.Printable(strings.ReplaceAll(err.Error(), "\n", ": ")))
}

func run(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return usageError{errors.New("no command given: " + useACommand)}
	}
	switch args[0] {
	case "serve":
		return serve(ctx, args[1:])
	case "probe":
		return probeEtcd(ctx, args[1:])
	case "inspect":
		return inspectServer(ctx, args[1:])
	case "migrate-owners":
		return migrateOwners(ctx, args[1:])
	case "version", "--version":
		return printVersion(args[1:])
	case verifyCommand:
		return verifyEtcd(args[1:])
	case "help", "-h", "--help":
		_, err := fmt.Print(usage)
		return err
	}
	return usageError{fmt.Errorf("unknown command %q: %s", args[0], useACommand)}
}

func printVersion(args []string) error {
	if err := parseFlags(newFlagSet("version"), args); err != nil {
		return err
	}
	_, err := fmt.Println("freshet", monitor.Version(), runtime.Version())
	return err
}

func newFlagSet(command string) *pflag.FlagSet {
	flags := pflag.NewFlagSet(command, pflag.ContinueOnError)
	flags.SortFlags = false
	flags.Usage = func() { fmt.Printf("Usage: freshet %s [flags]\n\n%s", command, flags.FlagUsages()) }
	return flags
}

func parseFlags(flags *pflag.FlagSet, args []string) error {
	err := flags.Parse(args)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		return err
	case err != nil:
		return usageError{err}
	case flags.NArg() > 0:
		return usageError{fmt.Errorf("unexpected argument %q", flags.Arg(0))}
	}
	return nil
}
