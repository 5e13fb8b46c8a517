package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMigrateOwnersRefusesABadCommandLine(t *testing.T) {
	for want, args := range map[string][]string{
		"--resource is required": {"--kind", "Gadget"},
		"--source-uids: open":    {"--resource", "gadgets", "--source-uids", ""},
		"has no UIDs":            {"--resource", "gadgets", "--source-uids", os.DevNull},
	} {
		err := migrateOwners(t.Context(), append(args, "--kubeconfig", os.DevNull))
		require.ErrorAs(t, err, new(usageError))
		require.ErrorContains(t, err, want)
	}
}
