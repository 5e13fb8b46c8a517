//go:build release

package release

// This file unpacks an image with tar alone, so that it does not share a mistake with the library that wrote it.

import (
	"archive/tar"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type image struct {
	name, root   string
	Architecture string
	Config       struct{ Env, Entrypoint []string }
	// capabilities has the extended attribute of each file.
	capabilities map[string]string
}

type descriptor struct {
	Digest      string
	Annotations map[string]string
}

func unpack(t *testing.T, archive string) *image {
	layout := t.TempDir()
	shell(t, layout, "tar -xf "+archive+" && test -f oci-layout")
	path := func(d descriptor) string {
		return filepath.Join(layout, "blobs", strings.Replace(d.Digest, ":", "/", 1))
	}
	blob := func(d descriptor) string {
		content := read(t, path(d))
		require.Equal(t, d.Digest, fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content))))
		return content
	}
	var index struct{ Manifests []descriptor }
	require.NoError(t, json.Unmarshal([]byte(read(t, layout, "index.json")), &index))
	require.Len(t, index.Manifests, 1)
	var manifest struct {
		Config descriptor
		Layers []descriptor
	}
	require.NoError(t, json.Unmarshal([]byte(blob(index.Manifests[0])), &manifest))
	require.Len(t, manifest.Layers, 1)

	unpacked := &image{name: index.Manifests[0].Annotations["io.containerd.image.name"], root: t.TempDir()}
	require.NoError(t, json.Unmarshal([]byte(blob(manifest.Config)), unpacked))
	shell(t, unpacked.root, "tar -xzf "+path(manifest.Layers[0]))
	unpacked.capabilities = capabilitiesIn(t, blob(manifest.Layers[0]))
	return unpacked
}

func capabilitiesIn(t *testing.T, layer string) map[string]string {
	plain, err := gzip.NewReader(strings.NewReader(layer))
	require.NoError(t, err)
	found := map[string]string{}
	for files := tar.NewReader(plain); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return found
		}
		require.NoError(t, err)
		found[header.Name] = header.PAXRecords["SCHILY.xattr.security.capability"]
	}
}
