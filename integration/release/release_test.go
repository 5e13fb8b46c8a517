//go:build release

// Package release tests what "make release" writes, and the recipes that start from it.
package release

import (
	"crypto/x509"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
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

// shell runs a script that must succeed, and returns all that it has printed.
func shell(t *testing.T, dir, script string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "bash", "-euc", script)
	command.Dir = dir
	out, err := command.CombinedOutput()
	require.NoError(t, err, "%s\n%s", script, out)
	return strings.TrimSpace(string(out))
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(content)
}

func TestRelease(t *testing.T) {
	dist := t.TempDir()
	shell(t, rig.Path(), "make release DIST="+dist)
	t.Run("Files", func(t *testing.T) { checkFiles(t, dist) })
	t.Run("Kubeadm", func(t *testing.T) { walkKubeadm(t, dist) })
	t.Run("Deployment", func(t *testing.T) { walkDeployment(t, dist) })
	t.Run("Again", func(t *testing.T) { checkSameBytes(t, dist) })
}

func checkFiles(t *testing.T, dist string) {
	require.Equal(t, 9, strings.Count(shell(t, dist, "sha256sum --check --strict SHA256SUMS"), ": OK"))
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		for _, name := range []string{"freshet", "kube-apiserver"} {
			binary := filepath.Join(dist, name+"-linux-"+arch)
			image := unpack(t, binary+".oci.tar")
			require.Contains(t, strings.Fields(read(t, dist, "IMAGES")), image.name)
			require.Equal(t, arch, image.Architecture)
			shell(t, image.root, "cmp usr/local/bin/"+name+" "+binary)
			requireStatic(t, binary, machine)
			requireStatic(t, filepath.Join(image.root, image.Config.Entrypoint[0]), machine)
			require.Equal(t, name == "kube-apiserver", image.capabilities["usr/local/bin/"+name] != "")

			authorities := read(t, image.root, "etc/ssl/certs/ca-certificates.crt")
			require.True(t, x509.NewCertPool().AppendCertsFromPEM([]byte(authorities)))
			require.Greater(t, strings.Count(authorities, "BEGIN CERTIFICATE"), 100)
		}
	}
	version := releasedVersion(t, dist)
	if tags := shell(t, rig.Path(), "git tag --points-at HEAD --list 'v[0-9]*'"); tags != "" {
		require.Contains(t, strings.Fields(tags), version)
	} else {
		require.Regexp(t, `^v0\.0\.0-\d{14}-`+shell(t, rig.Path(), "git rev-parse HEAD")[:12]+"$", version)
	}
	require.Regexp(t, `^Kubernetes v1\.37\.\d+\+freshet$`, shell(t, dist, "./kube-apiserver-linux-amd64 --version"))
	require.Contains(t, shell(t, dist, "./kube-apiserver-linux-amd64 --version=raw"), `GitCommit:"`+shell(t, rig.Path(), "git rev-parse HEAD"))
	require.Equal(t, "Kubernetes "+kubernetes+"-mine", shell(t, dist, "./kube-apiserver-linux-amd64 --version="+kubernetes+"-mine --version"))
}

func releasedVersion(t *testing.T, dist string) string {
	return strings.Fields(shell(t, dist, "./freshet-linux-amd64 version"))[1]
}

func requireStatic(t *testing.T, path string, machine elf.Machine) {
	binary, err := elf.Open(path)
	require.NoError(t, err)
	defer func() { _ = binary.Close() }()
	require.Equal(t, machine, binary.Machine, path)
	require.Nil(t, binary.Section(".interp"), path)
}

// checkSameBytes builds in another directory, with other settings, and beside a file that is not committed.
func checkSameBytes(t *testing.T, dist string) {
	other := t.TempDir()
	shell(t, other, "git clone --quiet "+rig.Path()+" . && git checkout --quiet "+shell(t, rig.Path(), "git rev-parse HEAD"))
	out := shell(t, other, `printf 'package main\nfunc init() { panic(0) }\n' >cmd/freshet/stray.go
		cp "$(go env GOENV)" settings || true
		printf 'GOARCH=arm64\nGO_EXTLINK_ENABLED=0\n' >>settings
		umask 077; TZ=Asia/Kolkata GOENV=$PWD/settings GOARM64=v9.0 GOFLAGS=-tags=other make release`)
	require.Contains(t, out, "not committed")
	require.Equal(t, read(t, dist, "SHA256SUMS"), read(t, other, "dist", "SHA256SUMS"))

	require.Contains(t, shell(t, other, "echo >>release/files.go; ! make release"), "commit the changes")
}
