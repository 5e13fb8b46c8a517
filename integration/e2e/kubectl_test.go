//go:build e2e

// Package e2e drives Freshet's servers with clients that are not written in Go, or not libraries.
package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestMain(m *testing.M) {
	fixture.Quiet()
	m.Run()
}

type kubectl struct {
	t      *testing.T
	server *rig.Server
}

func newKubectl(t *testing.T, server *rig.Server) *kubectl { return &kubectl{t, server} }

func (k *kubectl) start(args ...string) *rig.Process { return k.server.Kubectl(k.t, args...) }

func (k *kubectl) run(args ...string) string {
	k.t.Helper()
	return k.server.RunKubectl(k.t, args...)
}

func (k *kubectl) names(args ...string) string {
	k.t.Helper()
	return k.run(append([]string{"get", "-o", "jsonpath={.items[*].metadata.name}"}, args...)...)
}

func awaitOutput(t *testing.T, p *rig.Process, out *rig.Output, text string) {
	t.Helper()
	require.NoError(t, p.Await(func() bool { return strings.Contains(out.String(), text) }))
}

// onEachEtcd gives a test the flags of "freshet serve" for each kind of etcd.
func onEachEtcd(t *testing.T, test func(t *testing.T, flags ...string)) {
	t.Run("embedded", func(t *testing.T) { test(t) })
	for _, version := range []string{rig.Old, rig.New} {
		t.Run(version, func(t *testing.T) { test(t, "--etcd-servers", rig.Etcd(t, version).URL) })
	}
}

func TestKubectl(t *testing.T) {
	crd := rig.Path("testdata", "crd.yaml")
	widgets := rig.Path("testdata", "widgets.yaml")
	onEachEtcd(t, func(t *testing.T, flags ...string) {
		dir := t.TempDir()
		k := newKubectl(t, rig.Serve(t, dir, flags...))
		k.run("apply", "-f", crd)
		k.run("wait", "--for=condition=Established", "-f", crd)
		require.Equal(t, 3, strings.Count(k.run("apply", "-f", widgets), "created"))
		require.Equal(t, 3, strings.Count(k.run("apply", "-f", widgets), "unchanged"))
		require.Equal(t, 4, strings.Count(k.run("apply", "--server-side", "-f", crd, "-f", widgets), "serverside-applied"))
		fixture.Eventually(t, "the schema is published", func() bool { return k.start("explain", "widgets").Wait() == 0 })
		require.Contains(t, k.run("explain", "widgets.spec.color"), "The color that the widget is painted.")

		require.Equal(t, "bell cog", k.names("widgets", "-l", "tier=light"))
		require.Equal(t, "anvil cog", k.names("widgets", "--field-selector", "spec.color=black"))
		require.Equal(t, "anvil bell cog", k.names("widgets", "--chunk-size=1"))
		require.Equal(t, "bell cog", k.names("widgets.v1beta1.example.com", "--chunk-size=1", "-l", "tier notin (heavy)"))

		watching := k.start("get", "widgets", "-w", "--output-watch-events")
		awaitOutput(t, watching, &watching.Stdout, "cog")
		k.run("patch", "widget", "bell", "--subresource=status", "--type=merge", "-p", `{"status":{"phase":"Ringing"}}`)
		awaitOutput(t, watching, &watching.Stdout, "Ringing")

		waiting := k.start("wait", "--for=delete", "widget/cog", "-v=6")
		awaitOutput(t, waiting, &waiting.Stderr, "watch=true")
		require.False(t, waiting.Exited())
		k.run("delete", "widget", "cog")
		require.Zero(t, waiting.Wait(), waiting.Stderr.String())
		awaitOutput(t, watching, &watching.Stdout, "DELETED")

		before := k.run("get", "widgets", "-o", "yaml")
		k.server.Kill()
		k.server = rig.Serve(t, dir, flags...)
		require.Equal(t, before, k.run("get", "widgets", "-o", "yaml"))

		k.run("delete", "-f", crd)
		k.run("apply", "--server-side", "-f", crd)
		k.run("wait", "--for=condition=Established", "-f", crd)
		require.Empty(t, k.names("widgets"))
		k.run("apply", "--server-side", "-f", widgets)
		require.Equal(t, "anvil bell cog", k.names("widgets"))
	})
}
