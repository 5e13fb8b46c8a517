package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/freshet-io/freshet/internal/command/owners"
)

type ownersOptions struct {
	clientOptions
	migration owners.Migration
	uidFile   string
}

func ownersFlags(opts *ownersOptions) *pflag.FlagSet {
	flags := newFlagSet("migrate-owners")
	flags.StringVar(&opts.migration.Resource, "resource", "", "the view's `name`, as kubectl takes it, such as applications.v1.apps.example.com")
	flags.StringVar(&opts.migration.Kind, "kind", "", "the `kind` of its objects, which is checked if given")
	flags.StringVar(&opts.uidFile, "source-uids", "", "`file` with the UIDs to move, one on each line; by default, all version 4 UUIDs")
	flags.BoolVar(&opts.migration.DryRun, "dry-run", false, "show what would be moved, and write nothing")
	flags.StringSliceVar(&opts.migration.Skip, "skip", nil, "other `GROUP/VERSION`s that are down, and have no dependents of its objects")
	opts.addFlags(flags)
	return flags
}

func migrateOwners(ctx context.Context, args []string) error {
	var opts ownersOptions
	flags := ownersFlags(&opts)
	if err := parseFlags(flags, args); err != nil {
		return err
	}
	migration := opts.migration
	migration.Out = os.Stdout
	if migration.Resource == "" {
		return usageError{errors.New("--resource is required")}
	}
	// An empty name, as from an unset variable, must not widen the run to all version 4 UUIDs.
	if flags.Changed("source-uids") {
		uids, err := owners.ReadUIDs(opts.uidFile)
		if err != nil {
			return usageError{fmt.Errorf("--source-uids: %w", err)}
		}
		migration.SourceUIDs = uids
	}
	config, err := opts.config()
	if err != nil {
		return err
	}
	const queriesPerSecond = 50
	config.QPS = queriesPerSecond
	return migration.Run(ctx, config)
}
