package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/freshet-io/freshet/internal/command/probe"
)

type probeOptions struct {
	etcd    storagebackend.TransportConfig
	prefix  string
	output  string
	timeout time.Duration
}

func probeFlags(opts *probeOptions) *pflag.FlagSet {
	flags := newEtcdFlagSet("probe", &opts.etcd)
	flags.StringVar(&opts.prefix, "etcd-prefix", "/registry", "`prefix` of the keys that etcd's user may read")
	flags.StringVarP(&opts.output, "output", "o", "table", "`format`: table or json")
	flags.DurationVar(&opts.timeout, "timeout", 5*time.Second, "how long to wait for the endpoints")
	return flags
}

func probeEtcd(ctx context.Context, args []string) error {
	var opts probeOptions
	err := parseEtcdFlags(probeFlags(&opts), args, &opts.etcd)
	switch {
	case err != nil:
		return err
	case len(opts.etcd.ServerList) == 0:
		return usageError{errors.New("--etcd-servers is required")}
	case opts.output != "table" && opts.output != "json":
		return usageError{fmt.Errorf("--output %q is neither table nor json", opts.output)}
	case opts.timeout <= 0:
		return usageError{errors.New("--timeout must be positive")}
	}

	ctx, cancel := context.WithTimeout(ctx, opts.timeout)
	defer cancel()
	report, err := probe.Run(ctx, opts.etcd, opts.prefix)
	if err != nil {
		return err
	}
	if opts.output == "json" {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(report)
	} else {
		err = report.WriteTable(os.Stdout)
	}
	if err == nil && !report.WatchList {
		err = errors.New("watch-list would be refused: " + report.Reason)
	}
	return err
}
