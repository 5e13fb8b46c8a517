package clients

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/integration/rig"
)

func TestABadTokenFileIsOneLine(t *testing.T) {
	t.Parallel()
	for saved, cause := range map[string]string{
		"sec\x00ret\n":     "has the unprintable character U+0000",
		"sec ret\n":        "has a space inside the token",
		"secret\nsecond\n": "has more than one line",
		"s\xe9cret\n":      "is not UTF-8 text",
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, "token")
		require.NoError(t, os.WriteFile(path, []byte(saved), 0o600))
		fails(t, 1, path+" "+cause, "serve", "--data-dir", dir, "--listen", "127.0.0.1:0")
		require.Equal(t, saved, string(read(t, path)))
	}
}

func TestATokenWorksAsEditorsSaveIt(t *testing.T) {
	t.Parallel()
	for _, saved := range []string{"\ufeffabc\r\n", "\xff\xfea\x00b\x00c\x00\r\x00\n\x00"} {
		dir := t.TempDir()
		path := filepath.Join(dir, "token")
		require.NoError(t, os.WriteFile(path, []byte(saved), 0o600))
		server := rig.Serve(t, dir)
		require.Equal(t, "abc", server.Config.BearerToken)
		code, _ := get(t, server.Config, "/apis")
		require.Equal(t, http.StatusOK, code)
		require.Equal(t, "abc\n", string(read(t, path)), "the printed curl command sends the file as it is")
		server.Kill()
	}
}

func read(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

// checksums maps each file under dir to a hash of its first 4 MiB. Logs are padded with zeros after that.
func checksums(t *testing.T, dir string) map[string][sha256.Size]byte {
	sums := map[string][sha256.Size]byte{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			data := read(t, path)
			sums[path] = sha256.Sum256(data[:min(len(data), 4<<20)])
		}
		return err
	}))
	return sums
}

// The layout of the released database: pages, each with a header and then its elements.
const (
	pageSize   = 4096
	pageHeader = 16
	branchPage = 1
	leafPage   = 2
)

// eachPage returns a damage that changes every page of one kind.
func eachPage(kind uint16, change func(page []byte)) func([]byte) []byte {
	return func(data []byte) []byte {
		for id := 2; id < len(data)/pageSize; id++ {
			page := data[id*pageSize:][:pageSize]
			if binary.LittleEndian.Uint64(page) == uint64(id) && binary.LittleEndian.Uint16(page[8:]) == kind {
				change(page)
			}
		}
		return data
	}
}

func overwrite(from, to int, with byte) func([]byte) []byte {
	return func(data []byte) []byte {
		part := data[from:min(to, len(data))]
		copy(part, bytes.Repeat([]byte{with}, len(part)))
		return data
	}
}

func TestDamagedEtcdFilesAreOneLineAndStayAsTheyAre(t *testing.T) {
	t.Parallel()
	dir := unpack(t, rig.Path("testdata", "datadirs", "v1.tar.gz"))
	member := filepath.Join(dir, "etcd", "member")
	database := filepath.Join(member, "snap", "db")
	logs, err := filepath.Glob(filepath.Join(member, "wal", "*.wal"))
	require.NoError(t, err)
	require.Len(t, logs, 1)
	log := logs[0]
	remove := func([]byte) []byte { return nil }

	for name, test := range map[string]struct {
		file   string
		damage func([]byte) []byte
		cause  string
	}{
		"no database":          {database, remove, "stat "},
		"an empty database":    {database, func(data []byte) []byte { return data[:0] }, "the file is empty"},
		"a short database":     {database, func(data []byte) []byte { return data[:3*pageSize] }, "the file is cut short"},
		"garbled first pages":  {database, overwrite(0, 2*pageSize, 'x'), "invalid database"},
		"garbled later pages":  {database, overwrite(2*pageSize, 1<<30, 'x'), ""},
		"zeroed later pages":   {database, overwrite(2*pageSize, 1<<30, 0), ""},
		"keys beyond the file": {database, eachPage(leafPage, func(page []byte) { page[pageHeader+7] = 0x10 }), ""},
		"a page in a loop":     {database, eachPage(branchPage, func(page []byte) { copy(page[pageHeader+8:], page[:8]) }), ""},
		"garbled records": {database, func(data []byte) []byte {
			for i := range data[:len(data)-12] {
				if bytes.HasPrefix(data[i+2:], []byte("/registry/")) {
					data[i] = 0xff
				}
			}
			return data
		}, "the record of revision"},
		"no log":        {log, remove, "the log has 0 of"},
		"a short log":   {log, func(data []byte) []byte { return data[:1024] }, "the log has"},
		"a garbled log": {log, overwrite(2000, 2100, 'x'), ""},
	} {
		t.Run(name, func(t *testing.T) {
			whole := read(t, test.file)
			defer func() { require.NoError(t, os.WriteFile(test.file, whole, 0o600)) }()
			require.NoError(t, os.Remove(test.file))
			if damaged := test.damage(bytes.Clone(whole)); damaged != nil {
				require.NoError(t, os.WriteFile(test.file, damaged, 0o600))
			}
			named := test.file
			if named == log {
				named = filepath.Dir(log)
			}
			before := checksums(t, member)
			fails(t, 1, named+" is damaged or unreadable, and was left as it is: "+test.cause, "serve", "--data-dir", dir, "--listen", "127.0.0.1:0")
			require.Equal(t, before, checksums(t, member))
		})
	}
	require.NotEmpty(t, names(t, rig.Serve(t, dir).Widgets(t)))
}
