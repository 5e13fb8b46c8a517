package owners

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

func saved(t *testing.T, as encoding.Encoding, text string) string {
	raw, err := as.NewEncoder().String(text)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "uids.txt")
	require.NoError(t, os.WriteFile(path, []byte(raw), 0o600))
	return path
}

func TestUIDsAreReadAsUsersSaveThem(t *testing.T) {
	for _, as := range []encoding.Encoding{
		unicode.UTF8, unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		for _, text := range []string{"i-1\ni-2", "i-1\r\n\r\n i-2\t\r\n", "i-1\ri-2\r"} {
			uids, err := ReadUIDs(saved(t, as, text))
			require.NoError(t, err)
			require.Equal(t, sets.New[types.UID]("i-1", "i-2"), uids, "%q in %s", text, as)
		}
		_, err := ReadUIDs(saved(t, as, " \r\n"))
		require.ErrorContains(t, err, "has no UIDs")
	}
}
