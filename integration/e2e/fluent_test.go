//go:build e2e

package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/integration/rig"
)

func TestKubernetesFluentClient(t *testing.T) {
	onEachEtcd(t, func(t *testing.T, flags ...string) {
		server := rig.Serve(t, t.TempDir(), flags...)
		widgets := server.InstallWidgets(t)
		rig.Create(t, widgets, "before")
		t.Setenv("KUBECONFIG", server.Kubeconfig)
		node := rig.Run(t, "node", "watch.js")
		awaitOutput(t, node, &node.Stdout, "CONNECTED")

		rig.Create(t, widgets, "after")
		k := newKubectl(t, server)
		k.run("label", "widget", "after", "seen=yes")
		k.run("delete", "widget", "before")
		awaitOutput(t, node, &node.Stdout, "DELETED before\n")
		require.Equal(t, "ADDED before\nCONNECTED\nADDED after\nMODIFIED after\nDELETED before\n", node.Stdout.String())
	})
}
