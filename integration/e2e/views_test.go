//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/integration/rig"
)

func TestKubectlOnViews(t *testing.T) {
	fleet := rig.StartFleet(t)
	k := newKubectl(t, fleet.Server)
	k.run("apply", "-f", rig.Path("examples", "fleet", "machines.yaml"))
	require.Equal(t, "north", k.names("endpoints"))
	k.run("patch", "machine", "south", "--type=merge", "-p", `{"spec":{"ready":true}}`)
	require.Regexp(t, `NAME .*\nnorth .*\nsouth `, k.run("get", "endpoints", "--chunk-size=1"))
	require.NotZero(t, k.start("delete", "endpoint", "north").Wait())

	k.run("apply", "-f", rig.Path("examples", "fleet", "inventories.yaml"))
	where := func() string {
		return k.run("get", "sandboxes", "-o", `jsonpath={range .items[*]}{.metadata.name}@{.spec.address} {end}`)
	}
	require.Equal(t, "build@north.example.com shell@north.example.com test@south.example.com", strings.TrimSpace(where()))
	uid := k.run("get", "sandbox", "shell", "-o", "jsonpath={.metadata.uid}")
	k.run("patch", "inventory", "south", "--type=merge", "-p", `{"spec":{"sandboxes":{"shell":"debian"}}}`)
	k.run("patch", "inventory", "north", "--type=merge", "-p", `{"spec":{"sandboxes":{"shell":null}}}`)
	require.Contains(t, where(), "shell@south.example.com")
	require.Equal(t, uid, k.run("get", "sandbox", "shell", "-o", "jsonpath={.metadata.uid}"))

	unplug := fleet.Plug(t, "probe")
	require.Empty(t, k.names("devices"), "no poll has it")
	waiting := k.start("wait", "--for=delete", "device/probe", "-v=6")
	awaitOutput(t, waiting, &waiting.Stderr, "watch=true")
	time.Sleep(3 * time.Second) // This spans three polls of an export that lacks the device.
	require.False(t, waiting.Exited(), waiting.Stderr.String())
	unplug()
	require.Zero(t, waiting.Wait(), waiting.Stderr.String())
}
