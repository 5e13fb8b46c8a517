package freshet

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// older is Freshet on v0.37. It cannot be linked into this test, so it is a process.
type older struct {
	t       *testing.T
	command io.Writer
	answers *bufio.Scanner
}

// peer returns the program. The Makefile builds it with the root module's toolchain, whose results are cached.
func peer(t *testing.T) string {
	if built := os.Getenv("FRESHET_PEER"); built != "" {
		return built
	}
	program := filepath.Join(t.TempDir(), "peer")
	build := exec.Command("go", "build", "-o", program, "./internal/testkit/kube137/peer")
	build.Dir = ".."
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return program
}

func startOlder(t *testing.T, etcd string) *older {
	cmd := exec.Command(peer(t), etcd)
	command, err := cmd.StdinPipe()
	require.NoError(t, err)
	answers, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		require.NoError(t, command.Close())
		require.NoError(t, cmd.Wait())
	})
	return &older{t, command, bufio.NewScanner(answers)}
}

func (o *older) ask(command string) string {
	_, err := fmt.Fprintln(o.command, command)
	require.NoError(o.t, err)
	require.True(o.t, o.answers.Scan())
	return o.answers.Text()
}

func TestThreeKindsOfServerShareOneEtcd(t *testing.T) {
	etcd := fixture.Etcd(t, 0)
	ours := open(t, Decorator(), fixture.Config(etcd))
	theirs := open(t, registry.StorageWithCacher(), fixture.Config(etcd))
	old := startOlder(t, etcd)
	require.Contains(t, old.ask("version"), "v0.37.")

	from := fixture.Put(t, ours, "ns/ours", "")
	watches := []watch.Interface{fixture.Watch(t, ours, fixture.At(from, "")), fixture.Watch(t, theirs, fixture.At(from, ""))}
	fixture.Put(t, theirs, "ns/theirs", "")
	require.Equal(t, "<nil>", old.ask("put ns/old"))
	require.Equal(t, "<nil>", old.ask("put ns/ours"))
	fixture.Put(t, ours, "ns/old", "")
	fixture.Delete(t, theirs, "ns/ours")
	for _, w := range watches {
		fixture.Expect(t, w, "ADDED ns/theirs", "ADDED ns/old", "MODIFIED ns/ours", "MODIFIED ns/old", "DELETED ns/ours")
	}
	require.Equal(t, fixture.List(t, theirs, fixture.At("", "")), fixture.List(t, ours, fixture.At("", "")))
	require.Equal(t, "[ns/old ns/theirs] <nil>", old.ask("list"))

	// With compression on, the two on v0.38 read each other's values, and the older one says what it has met.
	stores := []apistorage.Interface{open(t, Decorator(), compressing(fixture.Config(etcd))), open(t, registry.StorageWithCacher(), compressing(fixture.Config(etcd)))}
	for i, writer := range stores {
		id := fmt.Sprint("ns/compressed-", i)
		written := fixture.Put(t, writer, id, "compressed=yes")
		reader := stores[1-i]
		require.Contains(t, fixture.IDs(fixture.List(t, reader, fixture.At("", "compressed=yes"))), id)
		require.Equal(t, written, fixture.Put(t, reader, id, "compressed=yes"), "neither rewrites the other's value")
		require.Contains(t, old.ask("delete-corrupt "+id), "the value is compressed")
	}
	require.Contains(t, old.ask("list"), "the value is compressed")
	require.Len(t, fixture.List(t, ours, fixture.At("", "compressed=yes")).Items, 2)
}
