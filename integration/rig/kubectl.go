package rig

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Kubectl starts kubectl against the server.
func (s *Server) Kubectl(t testing.TB, args ...string) *Process {
	t.Helper()
	program, err := exec.LookPath(cmp.Or(os.Getenv("KUBECTL"), "kubectl"))
	require.NoError(t, err, "put kubectl on PATH, or name it in KUBECTL")
	cache := filepath.Join(filepath.Dir(s.Kubeconfig), "kubectl-cache")
	return Run(t, program, append([]string{"--kubeconfig", s.Kubeconfig, "--cache-dir", cache}, args...)...)
}

// RunKubectl returns the output of a kubectl that must succeed.
func (s *Server) RunKubectl(t testing.TB, args ...string) string {
	t.Helper()
	p := s.Kubectl(t, args...)
	require.Zero(t, p.Wait(), "kubectl %v: %s", args, &p.Stderr)
	return p.Stdout.String()
}
