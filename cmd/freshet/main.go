// Command freshet serves custom resources from Freshet, probes etcd clusters, and looks into servers.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/pflag"
	"google.golang.org/grpc/grpclog"
	"k8s.io/apiserver/pkg/storage/storagebackend"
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
`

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
	complain(err)
	if errors.As(err, new(usageError)) {
		os.Exit(2)
	}
	os.Exit(1)
}

// complain prints one line. An error may quote a server.
func complain(err error) {
	fmt.Fprintln(os.Stderr, "freshet:", inspect.Printable(strings.ReplaceAll(err.Error(), "\n", ": ")))
}

func run(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return usageError{errors.New(`no command given: use "serve", "probe", "inspect", "migrate-owners" or "version"`)}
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
	return usageError{fmt.Errorf(`unknown command %q: use "serve", "probe", "inspect", "migrate-owners" or "version"`, args[0])}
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

// newFlags has kube-apiserver's flags for reaching etcd.
func newFlags(command string, etcd *storagebackend.TransportConfig) *pflag.FlagSet {
	flags := newFlagSet(command)
	flags.StringSliceVar(&etcd.ServerList, "etcd-servers", nil, "etcd `URLs`, separated by commas")
	flags.StringVar(&etcd.TrustedCAFile, "etcd-cafile", "", "`file` with the authority that signed etcd's certificate")
	flags.StringVar(&etcd.CertFile, "etcd-certfile", "", "`file` with the client certificate for etcd")
	flags.StringVar(&etcd.KeyFile, "etcd-keyfile", "", "`file` with that certificate's key")
	return flags
}

func parse(flags *pflag.FlagSet, args []string, etcd *storagebackend.TransportConfig) error {
	err := parseFlags(flags, args)
	switch {
	case err != nil:
		return err
	case (etcd.CertFile == "") != (etcd.KeyFile == ""):
		err = errors.New("--etcd-certfile and --etcd-keyfile go together")
	case len(etcd.ServerList) == 0 && flags.Changed("etcd-servers"):
		err = errors.New("--etcd-servers is empty")
	case len(etcd.ServerList) == 0 && etcd.CertFile+etcd.TrustedCAFile != "":
		err = errors.New("the etcd TLS flags need --etcd-servers")
	}
	for _, server := range etcd.ServerList {
		if err == nil && !isEndpoint(server) {
			err = fmt.Errorf("--etcd-servers: %q is not a URL such as https://HOST:PORT", server)
		}
	}
	if err != nil {
		return usageError{err}
	}
	return nil
}

func isEndpoint(server string) bool {
	if !strings.Contains(server, "://") {
		server = "http://" + server
	}
	u, err := url.Parse(server)
	if err != nil {
		return false
	}
	if u.Scheme == "unix" || u.Scheme == "unixs" {
		return u.Host+u.Path != ""
	}
	return (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != ""
}
