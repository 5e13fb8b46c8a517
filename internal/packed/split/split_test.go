package split

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

func wholeOf(t *testing.T, p *parts) []byte {
	p.endBlock()
	whole, err := io.ReadAll(p.whole())
	require.NoError(t, err)
	return whole
}

func TestJSONIsReadToItsEnd(t *testing.T) {
	for _, rest := range []string{`{}`, `}`, `x`} {
		_, err := readJSON(bytes.NewReader([]byte(`{"items":[]}` + rest)))
		require.Error(t, err, rest)
	}
}

func TestJSONKeepsItsOtherFields(t *testing.T) {
	for _, list := range []string{
		`{}`,
		`{"items":[]}`,
		`{"kind":"Table","rows":[{"cells":[1]}]}`,
		`{"apiVersion":"v1","items":[{"big":12345678901234567890,"text":"\u00e4 \"]"},null],"kind":"List","metadata":{"continue":"x"}}`,
		" {\n \"items\" : [ {} , {} ] , \"a\\\"<\" : null }\n",
	} {
		p, err := readJSON(bytes.NewReader([]byte(list)))
		require.NoError(t, err, list)
		part := wholeOf(t, p)
		require.True(t, json.Valid(part), string(part))
		require.JSONEq(t, list, string(part))
	}
}

func protobufList(t *testing.T) []byte {
	list, err := (&corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}, Items: make([]corev1.Pod, 2)}).Marshal()
	require.NoError(t, err)
	// A list of another type may have numbers of each width.
	numbers := []byte{3 << 3, 0x80, 1, 4<<3 | 1, 1, 2, 3, 4, 5, 6, 7, 8, 5<<3 | 5, 1, 2, 3, 4}
	envelope, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{Kind: "PodList"}, Raw: slices.Concat(numbers, list)}).Marshal()
	require.NoError(t, err)
	return slices.Concat([]byte(protobufPrefix), envelope)
}

func TestProtobufKeepsItsOtherFields(t *testing.T) {
	list := protobufList(t)
	p, err := readProtobuf(bytes.NewReader(list))
	require.NoError(t, err)
	part := wholeOf(t, p)
	var want, got runtime.Unknown
	require.NoError(t, want.Unmarshal(list[len(protobufPrefix):]))
	require.NoError(t, got.Unmarshal(part[len(protobufPrefix):]))
	require.Equal(t, want, got)
}

func TestNoCutListIsTakenForAShorterOne(t *testing.T) {
	// The envelope ends with two empty fields.
	inProtobuf := protobufList(t)
	for mediaType, list := range map[string][]byte{
		runtime.ContentTypeJSON:     []byte(`{"kind":"List","items":[{"a":1},{"b":2}]}`),
		runtime.ContentTypeProtobuf: inProtobuf[:len(inProtobuf)-4],
	} {
		for length := range len(list) + 1 {
			_, err := readers[mediaType](bytes.NewReader(list[:length]))
			require.Equal(t, length == len(list), err == nil, "%d bytes of %s: %v", length, mediaType, err)
		}
	}
}
