package rig

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Fleet is the running server of examples/fleet.
type Fleet struct {
	*Server
	dir string
}

// StartFleet runs the example on a new directory.
func StartFleet(t testing.TB) *Fleet {
	t.Helper()
	dir := t.TempDir()
	server, err := Connect(Run(t, Command(t, "examples/fleet"), "--data-dir", dir), dir)
	require.NoError(t, err)
	return &Fleet{server, dir}
}

// Plug adds a device to the inventory, but not to its export. The result removes it.
func (f *Fleet) Plug(t testing.TB, name string) (unplug func()) {
	t.Helper()
	path := filepath.Join(f.dir, "devices", name)
	require.NoError(t, os.WriteFile(path, []byte("sensor"), 0o600))
	return func() { require.NoError(t, os.Remove(path)) }
}

// Export adds a device to the export too.
func (f *Fleet) Export(t testing.TB, name string) {
	t.Helper()
	f.Plug(t, name)
	export, err := os.OpenFile(filepath.Join(f.dir, "export"), os.O_APPEND|os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = export.WriteString(name + " sensor\n")
	require.NoError(t, err)
	require.NoError(t, export.Close())
}
