//go:build release

package release

// This file stands in for a kubelet and its container runtime.

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/freshet-io/freshet/integration/rig"
)

// stockRepository is never asked for an image.
const stockRepository = "registry.example.com/stock"

// node runs containers as processes. Only the test's goroutine uses it.
type node struct {
	t *testing.T
	// dir has the node's files, with image.tar and image.name once a recipe has brought an image.
	dir   string
	image *image
	// running has each pod's kube-apiserver.
	running map[string]*container
}

type container struct {
	*rig.Process
	address string
	args    []string
}

// standIns are the commands that would need a daemon or a registry.
var standIns = map[string]string{
	"ctr":    `if [ "$4" = import ]; then cp "$5" "$NODE/image.tar"; else test -f "$NODE/image.tar"; fi`,
	"skopeo": `cp "${2#oci-archive:}" "$NODE/image.tar" && printf %s "${3#docker://}" >"$NODE/image.name"`,
	"kubectl": `[ "$1" = port-forward ] || exec "$REAL_KUBECTL" "$@"
		printf %s "${2#pod/}" >"$NODE/forwarded" && exec sleep 300`,
}

// environment has the stand-ins first on its PATH.
func (n *node) environment() []string {
	kubectl, err := exec.LookPath(cmp.Or(os.Getenv("KUBECTL"), "kubectl"))
	require.NoError(n.t, err)
	bin := n.t.TempDir()
	for name, script := range standIns {
		// Another process writes them, as a child that this one forks meanwhile would keep them busy.
		shell(n.t, bin, fmt.Sprintf("cat >%[1]s <<'END'\n#!/bin/sh\n%[2]s\nEND\nchmod +x %[1]s", name, script))
	}
	return append(os.Environ(), "PATH="+bin+":"+os.Getenv("PATH"), "NODE="+n.dir, "REAL_KUBECTL="+kubectl, "KUBECACHEDIR="+filepath.Join(n.dir, "cache"))
}

// optional returns a file of the node's, or nothing.
func (n *node) optional(name string) string {
	content, _ := os.ReadFile(filepath.Join(n.dir, name))
	return string(content)
}

// start runs a pod's first container. Its own port stands in for its own network.
func (n *node) start(name string, pod corev1.PodSpec, address string) {
	spec := pod.Containers[0]
	_, port, _ := strings.Cut(address, ":")
	args := slices.Concat(spec.Command[1:], spec.Args, []string{"--secure-port=" + port})
	program, env := n.find(spec.Image, spec.Command[0])
	command := exec.Command(program, args...)
	command.Env = env
	n.running[name] = &container{rig.RunCommand(n.t, command), address, args}
}

func (n *node) stop(name string) {
	if c := n.running[name]; c != nil {
		c.Kill()
		delete(n.running, name)
	}
}

// find looks a command up in an image's PATH.
func (n *node) find(name, command string) (program string, env []string) {
	if strings.HasPrefix(name, stockRepository) {
		program, err := rig.KubeBinary(rig.KubeStock)
		require.NoError(n.t, err)
		return program, []string{}
	}
	if n.image == nil {
		n.image = unpack(n.t, filepath.Join(n.dir, "image.tar"))
	}
	require.Equal(n.t, cmp.Or(n.optional("image.name"), n.image.name), name, "the node has no such image")
	for _, variable := range n.image.Config.Env {
		if dir, isPath := strings.CutPrefix(variable, "PATH="); isPath {
			program = filepath.Join(n.image.root, dir, command)
		}
	}
	return program, n.image.Config.Env
}
