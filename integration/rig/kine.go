package rig

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Kine starts kine and returns its URL. It is on SQLite unless a flag names another endpoint.
// Building it needs a C compiler.
func Kine(t testing.TB, flags ...string) string {
	t.Helper()
	binary, err := buildPinned("kine-nats", Path("integration", "testdata", "kine"), "-tags=nats", "github.com/k3s-io/kine")
	require.NoError(t, err)
	address, err := FreeAddress()
	require.NoError(t, err)
	// By default it listens on every interface, for clients and for metrics.
	process, err := Spawn(exec.Command(binary, append([]string{
		"--listen-address=" + address, "--metrics-bind-address=0",
		"--endpoint=sqlite://" + filepath.Join(t.TempDir(), "state.db") + "?_journal=WAL&cache=shared&_busy_timeout=30000&_txlock=immediate",
	}, flags...)...))
	require.NoError(t, err)
	t.Cleanup(process.Kill)
	front := &Member{Process: process, URL: "http://" + address}
	require.NoError(t, front.Ready())
	return front.URL
}

// KineOnNATS starts kine with a NATS server inside it, which listens nowhere.
func KineOnNATS(t testing.TB) string {
	t.Helper()
	return Kine(t, "--endpoint=nats://127.0.0.1?dontListen&dataDir="+t.TempDir())
}
