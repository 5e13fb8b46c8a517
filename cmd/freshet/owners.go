package main

import (
	"context"
	"errors"
	"os"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/freshet-io/freshet/internal/command/owners"
)

func migrateOwners(ctx context.Context, args []string) error {
	flags := newFlagSet("migrate-owners")
	name := flags.String("resource", "", "the view, as `RESOURCE.VERSION.GROUP`")
	kind := flags.String("kind", "", "the `kind` of its objects")
	skip := flags.StringSlice("skip", nil, "other `GROUP/VERSION`s that are down, and have no dependents of its objects")
	var cluster clientOptions
	cluster.addFlags(flags)
	if err := parseFlags(flags, args); err != nil {
		return err
	}
	resource, _ := schema.ParseResourceArg(*name)
	if resource == nil || *kind == "" {
		return usageError{errors.New("--resource RESOURCE.VERSION.GROUP and --kind are required")}
	}
	config, err := cluster.config()
	if err != nil {
		return err
	}
	const queriesPerSecond = 50
	config.QPS = queriesPerSecond
	return owners.Migration{Resource: *resource, Kind: *kind, Skip: *skip, Out: os.Stdout}.Run(ctx, config)
}
