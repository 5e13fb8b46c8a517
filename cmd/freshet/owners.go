package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/freshet-io/freshet/internal/command/owners"
)

type ownersOptions struct {
	clientOptions
	resource, kind string
	skip           []string
}

func ownersFlags(opts *ownersOptions) *pflag.FlagSet {
	flags := newFlagSet("migrate-owners")
	flags.StringVar(&opts.resource, "resource", "", "the view, as `RESOURCE.VERSION.GROUP`")
	flags.StringVar(&opts.kind, "kind", "", "the `kind` of its objects")
	flags.StringSliceVar(&opts.skip, "skip", nil, "other `GROUP/VERSION`s that are down, and have no dependents of its objects")
	opts.addFlags(flags)
	return flags
}

func migrateOwners(ctx context.Context, args []string) error {
	var opts ownersOptions
	if err := parseFlags(ownersFlags(&opts), args); err != nil {
		return err
	}
	resource, _ := schema.ParseResourceArg(opts.resource)
	if resource == nil || opts.kind == "" {
		return usageError{errors.New("--resource RESOURCE.VERSION.GROUP and --kind are required")}
	}
	config, err := opts.config()
	if err != nil {
		return err
	}
	const queriesPerSecond = 50
	config.QPS = queriesPerSecond
	return owners.Migration{Resource: *resource, Kind: opts.kind, Skip: opts.skip, Out: os.Stdout}.Run(ctx, config)
}
