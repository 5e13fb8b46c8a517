package index

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestAttributesReadAsTheirMapsDo(t *testing.T) {
	// The long ones need offsets of two and of four bytes.
	words := rapid.SampledFrom([]string{"", "a", "b", "/", nameField, namespaceField, strings.Repeat("x", 120), strings.Repeat("y", 33_000)})
	sets := rapid.MapOf(words, words)
	rapid.Check(t, func(t *rapid.T) {
		labels, fields := sets.Draw(t, "labels"), sets.Draw(t, "fields")
		namespace := words.Draw(t, "namespace")
		key := rapid.SampledFrom([]string{"", "a", "/a", "/pods/a/b"}).Draw(t, "key")
		if rapid.Bool().Draw(t, "usual") {
			fields[nameField], fields[namespaceField] = words.Draw(t, "name"), namespace
			key = "/pods/" + namespace + "/" + fields[nameField]
		}
		e := at(key)
		e.attributes = newAttributes(key, labels, fields, "uid", namespace)

		name := words.Draw(t, "wanted")
		want, has := labels[name]
		require.Equal(t, want, e.labels().Get(name))
		require.Equal(t, has, e.labels().Has(name))
		want, has = fields[name]
		require.Equal(t, want, e.fields().Get(name))
		require.Equal(t, has, e.fields().Has(name))
		require.Equal(t, namespace, e.shardMetadata().Namespace)
		require.EqualValues(t, "uid", e.shardMetadata().UID)
	})
}

func TestASelectorOnManyLabelsAllocatesNothing(t *testing.T) {
	set := map[string]string{}
	for i := range 150 {
		set[fmt.Sprint("feature.example.com/", i)] = fmt.Sprint(i)
	}
	e := at("/nodes/a")
	e.attributes = newAttributes(e.Key, set, nil, "", "")
	for name, value := range set {
		require.Equal(t, value, e.labels().Get(name))
	}
	require.Zero(t, testing.AllocsPerRun(10, func() { e.labels().Has("feature.example.com/none") }))
}
