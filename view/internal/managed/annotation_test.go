package managed

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func blog(chart string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"metadata": map[string]any{"labels": map[string]any{"tier": "web"}},
		"spec":     map[string]any{"chart": chart, "replicas": int64(2)},
	}}
}

func stored(t *testing.T, file string) string {
	text, err := os.ReadFile(filepath.Join("..", "..", "..", "testdata", "managed-fields", file))
	require.NoError(t, err)
	return string(text)
}

func TestEachFormatIsRead(t *testing.T) {
	editor := []metav1.ManagedFieldsEntry{{Manager: "editor", FieldsV1: metav1.NewFieldsV1(`{"f:spec":{}}`)}}
	for _, file := range []string{"v1.json", "v2.txt"} {
		entries, err := json.Marshal(Decode(stored(t, file), blog("wordpress"), editor, "view"))
		require.NoError(t, err)
		require.JSONEq(t, stored(t, "v1.json"), string(entries), file)
	}
	changed := Decode(stored(t, "v2.txt"), blog("ghost"), editor, "view")
	require.Len(t, changed, 3)
	require.Equal(t, "editor", changed[2].Manager)
	require.Equal(t, `{"f:spec":{"f:chart":{}}}`, changed[2].FieldsV1.GetRawString())
}

func TestADamagedAnnotationHasNoEntries(t *testing.T) {
	entries, _ := json.Marshal(record{Entries: []metav1.ManagedFieldsEntry{{Manager: "a"}}, Values: make([]byte, maxRecordBytes)})
	tooLarge := base64.StdEncoding.EncodeToString(compressor.EncodeAll(entries, nil))
	for _, annotation := range []string{"[", "not base64", "AAAA", stored(t, "v2.txt")[:100], tooLarge} {
		require.Empty(t, Decode(annotation, blog("wordpress"), nil, "view"))
	}
}
