// Package managed keeps a served object's managed fields in an annotation of its
// source object. The source's own managed fields describe another schema.
//
// Format v2 is a record as JSON, compressed with zstd, in base64. Format v1 is
// the entries alone, as plain JSON.
package managed

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// maxRecordBytes is above the size of any object. Whoever may write the source can set the annotation.
const maxRecordBytes = 8 << 20

// Neither constructor fails with these options.
var (
	compressor, _   = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true), zstd.WithWindowSize(1<<20))
	decompressor, _ = zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxRecordBytes))
)

type record struct {
	Entries []metav1.ManagedFieldsEntry `json:"entries"`
	// Values has a hash of each value of the served object, as it was written.
	Values []byte `json:"values,omitempty"`
	// Abridged says that the entries have wildcards.
	Abridged bool `json:"abridged,omitempty"`
}

// Encode returns the annotation for a served object's entries, or false if no form of it fits in room bytes.
func Encode(entries []metav1.ManagedFieldsEntry, served runtime.Object, room int) (string, bool) {
	content := contentOf(served)
	if text := (record{Entries: entries, Values: hashValues(content, entries)}).encode(); len(text) <= room {
		return text, true
	}
	text := record{Entries: rewrite(entries, func(owned fieldSet) { owned.abridge(content) }), Abridged: true}.encode()
	return text, len(text) <= room
}

func (r record) encode() string {
	plain, _ := json.Marshal(r) // Its parts have come from JSON.
	return base64.StdEncoding.EncodeToString(compressor.EncodeAll(plain, nil))
}

// Decode returns the entries of a served object, or none if the annotation is damaged.
// writer is the view's own name among the source's managers. What others have
// changed at the source since the view's last write belongs to them.
func Decode(annotation string, served runtime.Object, atSource []metav1.ManagedFieldsEntry, writer string) []metav1.ManagedFieldsEntry {
	r, err := decode(annotation)
	if err != nil || len(r.Entries) == 0 {
		return nil
	}
	if r.Abridged {
		content := contentOf(served)
		return rewrite(r.Entries, func(owned fieldSet) { owned.expand(content) })
	}
	if others := writesSince(atSource, writer); len(others) > 0 && r.Values != nil {
		return reassign(r, contentOf(served), others)
	}
	return r.Entries
}

func decode(annotation string) (r record, err error) {
	if strings.HasPrefix(annotation, "[") {
		err = json.Unmarshal([]byte(annotation), &r.Entries)
		return r, err
	}
	compressed, err := base64.StdEncoding.DecodeString(annotation)
	if err != nil {
		return r, err
	}
	plain, err := decompressor.DecodeAll(compressed, nil)
	if err != nil {
		return r, err
	}
	err = json.Unmarshal(plain, &r)
	return r, err
}

// contentOf is nil for a type whose JSON form is not that of its API, as with most internal versions.
func contentOf(served runtime.Object) map[string]any {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(served)
	if err != nil || content["metadata"] == nil {
		return nil
	}
	return content
}

// Compare reports whether two objects have the same managers with the same fields
// and, if so, whether one of those has applied its configuration again.
func Compare(before, after []metav1.ManagedFieldsEntry) (same, reapplied bool) {
	if len(before) != len(after) {
		return false, false
	}
	for _, entry := range after {
		at := slices.IndexFunc(before, func(old metav1.ManagedFieldsEntry) bool { return sameManager(old, entry) })
		if at < 0 || !equality.Semantic.DeepEqual(fieldsOf(before[at]), fieldsOf(entry)) {
			return false, false
		}
		reapplied = reapplied || entry.Operation == metav1.ManagedFieldsOperationApply && !entry.Time.Equal(before[at].Time)
	}
	return true, reapplied
}

func sameManager(a, b metav1.ManagedFieldsEntry) bool {
	return a.Manager == b.Manager && a.Operation == b.Operation && a.APIVersion == b.APIVersion && a.Subresource == b.Subresource
}
