package owners

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// ReadUIDs reads a file with one UID on each line. The file is UTF-8, unless a byte order mark says otherwise.
func ReadUIDs(path string) (sets.Set[types.UID], error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(raw))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	uids := sets.New[types.UID]()
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		if uid := strings.TrimSpace(line); uid != "" {
			uids.Insert(types.UID(uid))
		}
	}
	if len(uids) == 0 {
		return nil, fmt.Errorf("%s has no UIDs", path)
	}
	return uids, nil
}
