package main

import (
	"context"
	"errors"
	"flag"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/command/server"
)

func serve(ctx context.Context, args []string) error {
	opts := server.Options{
		Out:     os.Stdout,
		Storage: func(getter generic.RESTOptionsGetter) generic.RESTOptionsGetter { return freshet.Wrap(getter) },
	}
	err := parse(serveFlags(&opts), args, &opts.Etcd)
	switch {
	case err != nil:
		return err
	case opts.DataDir == "":
		return usageError{errors.New("--data-dir is empty")}
	case opts.CompactEvery < 0:
		return usageError{errors.New("--etcd-compaction-interval is negative")}
	}
	return server.Run(ctx, opts)
}

func serveFlags(opts *server.Options) *pflag.FlagSet {
	flags := newFlags("serve", &opts.Etcd)
	flags.Lookup("etcd-servers").Usage += "; without them, etcd is embedded"
	flags.StringVar(&opts.EtcdPrefix, "etcd-prefix", "/registry", "`prefix` of every key in etcd")
	flags.DurationVar(&opts.CompactEvery, "etcd-compaction-interval", storagebackend.DefaultCompactInterval, "how often etcd's history is compacted; 0 for never")
	flags.StringVar(&opts.DataDir, "data-dir", ".freshet", "`directory` for the credentials and the embedded etcd")
	flags.StringVar(&opts.Listen, "listen", "127.0.0.1:6443", "`HOST:PORT` to serve HTTPS on; port 0 picks a free one")
	logging := flag.NewFlagSet("", flag.ContinueOnError)
	klog.InitFlags(logging)
	flags.AddGoFlag(logging.Lookup("v"))
	return flags
}
