package clients

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/freshet-io/freshet/integration/rig"
)

func unpack(t *testing.T, archive string) (dir string) {
	file, err := os.Open(archive)
	require.NoError(t, err)
	defer func() { _ = file.Close() }()
	plain, err := gzip.NewReader(file)
	require.NoError(t, err)
	dir = t.TempDir()
	for entries := tar.NewReader(plain); ; {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return dir
		}
		require.NoError(t, err)
		if entry.Typeflag == tar.TypeDir {
			require.NoError(t, os.MkdirAll(filepath.Join(dir, entry.Name), 0o700))
			continue
		}
		data, err := io.ReadAll(entries)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, entry.Name), data, 0o600))
	}
}

// Each archive is a data directory as a release left it after kill -9, less its
// TLS key. Beside it is what that release listed. Add to them, but never change one.
func TestReleasedDataDirectoriesOpenWhole(t *testing.T) {
	t.Parallel()
	archives, err := filepath.Glob(rig.Path("testdata", "datadirs", "*.tar.gz"))
	require.NoError(t, err)
	require.NotEmpty(t, archives)
	for _, archive := range archives {
		dir := unpack(t, archive)
		token, err := os.ReadFile(filepath.Join(dir, "token"))
		require.NoError(t, err)
		want, err := os.ReadFile(strings.TrimSuffix(archive, ".tar.gz") + ".json")
		require.NoError(t, err)

		server := rig.Serve(t, dir)
		require.Equal(t, strings.TrimSpace(string(token)), server.Config.BearerToken)
		widgets := server.Widgets(t)
		list, err := widgets.List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		clear(list.Object["metadata"].(map[string]any))
		got, err := list.MarshalJSON()
		require.NoError(t, err)
		require.JSONEq(t, string(want), string(got))
		rig.Create(t, widgets, "new")
	}
}
