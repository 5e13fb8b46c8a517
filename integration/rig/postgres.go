package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// nobody runs PostgreSQL in place of root, whom it refuses.
const nobody = 65534

// Postgres is a server on loopback that trusts every client.
type Postgres struct{ URL string }

func postgresCommand(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(os.Getenv("POSTGRES_BIN"), program), args...)
	cmd.Dir = "/"
	if os.Getuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// StartPostgres takes the programs from POSTGRES_BIN, or else from PATH.
func StartPostgres(t testing.TB) Postgres {
	t.Helper()
	// A test's own directory is closed to other users.
	dir, err := os.MkdirTemp("", "freshet-postgres")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	if os.Getuid() == 0 {
		require.NoError(t, os.Chown(dir, nobody, nobody))
	}
	out, err := postgresCommand("initdb", "--pgdata", dir, "--username=postgres", "--auth=trust", "--no-sync").CombinedOutput()
	require.NoError(t, err, "%s", out)

	address, err := FreeAddress()
	require.NoError(t, err)
	host, port, _ := strings.Cut(address, ":")
	process, err := Spawn(postgresCommand("postgres", "-D", dir, "-h", host, "-p", port, "-k", "", "-F"))
	require.NoError(t, err)
	t.Cleanup(func() {
		process.Signal(syscall.SIGQUIT) // This also ends its children.
		process.Wait()
	})
	require.NoError(t, process.Await(func() bool {
		return postgresCommand("pg_isready", "-h", host, "-p", port, "-U", "postgres").Run() == nil
	}))
	return Postgres{URL: "postgres://postgres@" + address + "/postgres?sslmode=disable"}
}

// Run runs SQL, and returns its bare output.
func (p Postgres) Run(t testing.TB, sql string) string {
	t.Helper()
	out, err := postgresCommand("psql", "--no-psqlrc", "--tuples-only", "--no-align", "--command", sql, p.URL).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return strings.TrimSpace(string(out))
}
