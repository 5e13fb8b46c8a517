// Package rig runs real servers as subprocesses on loopback: the etcd versions
// of the matrix, and Freshet's own commands.
package rig

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// The versions that most tests need.
const (
	// Old cannot be trusted with progress requests.
	Old = "3.5.12"
	// Patched can, and reads Old's data.
	Patched = "3.5.37"
	// New also has RangeStream.
	New = "3.7.5"
)

// Pinned has a module each under testdata/etcd.
var Pinned = []string{Old, Patched, "3.6.18", New}

// Path returns the absolute path of a file in the repository.
func Path(elements ...string) string {
	_, self, _, _ := runtime.Caller(0)
	return filepath.Join(append([]string{filepath.Dir(self), "..", ".."}, elements...)...)
}

// extra maps the version of each binary in FRESHET_ETCD_BINARIES to its path.
var extra = sync.OnceValues(func() (map[string]string, error) {
	found := map[string]string{}
	for _, path := range filepath.SplitList(os.Getenv("FRESHET_ETCD_BINARIES")) {
		out, err := exec.Command(path, "--version").Output()
		if err != nil {
			return nil, fmt.Errorf("FRESHET_ETCD_BINARIES: running %s: %w", path, err)
		}
		var version string
		if _, err := fmt.Sscanf(string(out), "etcd Version: %s", &version); err != nil {
			return nil, fmt.Errorf("FRESHET_ETCD_BINARIES: %s is no etcd: %w", path, err)
		}
		found[version] = path
	}
	return found, nil
})

// Versions returns the pinned versions, and those of FRESHET_ETCD_BINARIES.
func Versions(t testing.TB) []string {
	t.Helper()
	others, err := extra()
	require.NoError(t, err)
	versions := slices.Clone(Pinned)
	for version := range others {
		versions = append(versions, version)
	}
	slices.Sort(versions)
	return slices.Compact(versions)
}

// EtcdBinary returns the path of a version, and builds it the first time.
func EtcdBinary(version string) (string, error) {
	others, err := extra()
	if err != nil {
		return "", err
	}
	if path, ok := others[version]; ok {
		return path, nil
	}
	if !slices.Contains(Pinned, version) {
		return "", fmt.Errorf("etcd %s is not in the matrix (%s) or in FRESHET_ETCD_BINARIES", version, strings.Join(Pinned, ", "))
	}
	return buildPinned("etcd-"+version, Path("integration", "testdata", "etcd", version), "go.etcd.io/etcd/server/v3")
}

// buildPinned builds a tool of a module, unless it has done so with the same requirements.
func buildPinned(name, module string, args ...string) (string, error) {
	pins, err := os.ReadFile(filepath.Join(module, "go.mod"))
	if err != nil {
		return "", err
	}
	return build(fmt.Sprintf("%s-%.4x", name, sha256.Sum256(pins)), true, module, args...)
}

// commands maps a package's directory to the function that builds it once.
var commands sync.Map

// Command builds a main package of the repository, with the race detector if the caller has it.
func Command(t testing.TB, dir string) string {
	t.Helper()
	once, _ := commands.LoadOrStore(dir, sync.OnceValues(func() (string, error) {
		race := fixture.RaceDetector()
		name := fmt.Sprintf("%s-%.4x", filepath.Base(dir), sha256.Sum256(fmt.Append(nil, Path(), race)))
		return build(name, false, Path(), fmt.Sprint("-race=", race), "-buildvcs=false", "./"+dir)
	}))
	path, err := once.(func() (string, error))()
	require.NoError(t, err)
	return path
}

// build puts a binary in the user's cache. Unless it is pinned, Go decides whether it is current.
func build(name string, pinned bool, module string, args ...string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, "freshet", name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	// Packages are tested in parallel processes.
	lock, err := fileutil.LockFile(path+".lock", os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	target := path
	if pinned {
		if fileutil.Exist(path) {
			return path, nil
		}
		target += ".partial"
	}
	cmd := exec.Command("go", append([]string{"build", "-o", target}, args...)...)
	cmd.Dir = module
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", name, err, out)
	}
	return path, os.Rename(target, path)
}
