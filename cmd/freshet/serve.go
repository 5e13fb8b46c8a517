package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/command/server"
	"github.com/freshet-io/freshet/internal/etcd/embedded"
)

func serve(ctx context.Context, args []string) error {
	opts := server.Options{
		Verifier: verifier,
		Out:      os.Stdout,
		Storage:  func(getter generic.RESTOptionsGetter) generic.RESTOptionsGetter { return freshet.Wrap(getter) },

		FilterResponses: true,
	}
	flags := serveFlags(&opts)
	err := parseEtcdFlags(flags, args, &opts.Etcd)
	switch {
	case err != nil:
		return err
	case opts.DataDir == "":
		return usageError{errors.New("--data-dir is empty")}
	case opts.CompactEvery < 0:
		return usageError{errors.New("--etcd-compaction-interval is negative")}
	case flags.Changed("etcd-quota") && len(opts.Etcd.ServerList) > 0:
		return usageError{errors.New("--etcd-quota is for the embedded etcd, and does not go with --etcd-servers")}
	}
	return server.Run(ctx, opts)
}

func serveFlags(opts *server.Options) *pflag.FlagSet {
	flags := newEtcdFlagSet("serve", &opts.Etcd)
	flags.Lookup("etcd-servers").Usage += "; without them, etcd is embedded"
	flags.StringVar(&opts.EtcdPrefix, "etcd-prefix", "/registry", "`prefix` of every key in etcd")
	flags.DurationVar(&opts.CompactEvery, "etcd-compaction-interval", storagebackend.DefaultCompactInterval, "how often etcd's history is compacted; 0 for never, even at the quota")
	opts.EtcdQuota = embedded.DefaultQuota
	flags.Var((*quota)(&opts.EtcdQuota), "etcd-quota", "largest `size` of the embedded etcd's database")
	flags.StringVar(&opts.DataDir, "data-dir", ".freshet", "`directory` for the credentials and the embedded etcd")
	flags.StringVar(&opts.Listen, "listen", "127.0.0.1:6443", "`HOST:PORT` to serve HTTPS on; port 0 picks a free one")
	logging := flag.NewFlagSet("", flag.ContinueOnError)
	klog.InitFlags(logging)
	flags.AddGoFlag(logging.Lookup("v"))
	return flags
}

// quota is a number of bytes, written as in a Kubernetes manifest.
type quota int64

func (q quota) String() string { return resource.NewQuantity(int64(q), resource.BinarySI).String() }

func (quota) Type() string { return "quantity" }

func (q *quota) Set(text string) error {
	size, err := resource.ParseQuantity(text)
	if err != nil || size.CmpInt64(embedded.MinQuota) < 0 || size.CmpInt64(embedded.MaxQuota) > 0 {
		return fmt.Errorf("it must be a size from %s to %s", quota(embedded.MinQuota), quota(embedded.MaxQuota))
	}
	*q = quota(size.Value())
	return nil
}
