package index_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/object"
	"github.com/freshet-io/freshet/storage"
)

var pool = object.NewPool(object.Config{})

var (
	everything    = storage.Range{Key: "/", Recursive: true}
	errUnreadable = errors.New("unreadable")
)

// attrs gives an object the field "node" only if it has an annotation of that name.
func attrs(obj runtime.Object) (labels.Set, fields.Set, error) {
	objectLabels, objectFields, err := apistorage.DefaultNamespaceScopedAttr(obj)
	if node, ok := obj.(metav1.Object).GetAnnotations()["node"]; ok {
		objectFields["node"] = node
	}
	return objectLabels, objectFields, err
}

// good returns an entry of 10 bytes at "/NAMESPACE/NAME". An empty node leaves that field out.
func good(key string, set labels.Set, node string) *index.Entry {
	namespace, name, _ := strings.Cut(key[1:], "/")
	obj := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: set}}
	if node != "" {
		obj.Annotations = map[string]string{"node": node}
	}
	return index.NewEntry(storage.Item{Stamp: storage.Stamp{Key: key}, Object: obj, Size: 10}, attrs, pool)
}

// bad returns an entry of 3 bytes.
func bad(key string) *index.Entry {
	return index.NewEntry(storage.Item{Stamp: storage.Stamp{Key: key}, Err: errUnreadable, Size: 3}, attrs, pool)
}

func build(entries ...*index.Entry) *index.Builder {
	b := index.NewBuilder()
	for _, e := range entries {
		b.Set(e.Key, e)
	}
	return b
}

// numbered returns count entries in key order, with the labels that labelsOf gives to each number.
func numbered(count int, labelsOf func(int) labels.Set) []*index.Entry {
	entries := make([]*index.Entry, count)
	for i := range entries {
		entries[i] = good(fmt.Sprintf("/ns/%04d", i), labelsOf(i), "")
	}
	return entries
}

func keys(entries iter.Seq[*index.Entry]) (found []string) {
	for e := range entries {
		found = append(found, e.Key)
	}
	return found
}

func TestSetReturnsWhatWasThereAndKeepsTheTotals(t *testing.T) {
	b := index.NewBuilder()
	first, broken, healed := good("/ns/a", nil, ""), bad("/ns/a"), good("/ns/a", nil, "")
	for i, step := range []struct {
		set, old     *index.Entry
		all, badOnes int
		bytes        int64
	}{
		{set: nil},
		{set: first, all: 1, bytes: 10},
		{set: broken, old: first, all: 1, badOnes: 1, bytes: 3},
		{set: broken, old: broken, all: 1, badOnes: 1, bytes: 3},
		{set: healed, old: broken, all: 1, bytes: 10},
		{set: broken, old: healed, all: 1, badOnes: 1, bytes: 3},
		{set: nil, old: broken},
	} {
		old := b.Set("/ns/a", step.set)
		s := b.Freeze()
		require.Same(t, step.old, old, "step %d", i)
		require.Same(t, step.set, s.Get("/ns/a"), "step %d", i)
		require.Equal(t, step.all, s.Len(), "step %d", i)
		require.Equal(t, step.badOnes, s.BadLen(), "step %d", i)
		require.Equal(t, step.bytes, s.MeanSize(), "step %d", i)
	}
}

func TestAWalkStaysInItsRange(t *testing.T) {
	s := build(good("/a/x", nil, ""), bad("/a/xx"), good("/a/y", nil, ""), good("/ab/x", nil, ""), bad("/b/x")).Freeze()
	under := func(prefix string) storage.Range { return storage.Range{Key: prefix, Recursive: true} }
	for name, test := range map[string]struct {
		scope        storage.Range
		from         string
		all, badOnes []string
	}{
		"everything":             {everything, "", []string{"/a/x", "/a/xx", "/a/y", "/ab/x", "/b/x"}, []string{"/a/xx", "/b/x"}},
		"the first namespace":    {under("/a/"), "", []string{"/a/x", "/a/xx", "/a/y"}, []string{"/a/xx"}},
		"the last namespace":     {under("/b/"), "", []string{"/b/x"}, []string{"/b/x"}},
		"an empty namespace":     {under("/aa/"), "", nil, nil},
		"a later page":           {under("/a/"), "/a/xx\x00", []string{"/a/y"}, nil},
		"a start past the range": {under("/a/"), "/ab/", nil, nil},
		"one key":                {storage.Range{Key: "/a/x"}, "", []string{"/a/x"}, nil},
		"the last key":           {storage.Range{Key: "/b/x"}, "", []string{"/b/x"}, []string{"/b/x"}},
	} {
		require.Equal(t, test.all, keys(s.All(test.scope, test.from)), name)
		require.Equal(t, test.badOnes, keys(s.Bad(test.scope, test.from)), name)
	}
	require.Empty(t, keys(index.NewBuilder().All(everything, "")))
}

func TestAFrozenStateOutlastsEveryChange(t *testing.T) {
	// So many entries make a tree of several levels.
	entries := numbered(2000, func(int) labels.Set { return labels.Set{"app": "old"} })
	b := build(entries...)
	addIndex(b, app)
	frozen := b.Freeze()
	before := keys(frozen.All(everything, ""))

	for i, e := range entries {
		next := []*index.Entry{nil, bad(e.Key), good(e.Key, labels.Set{"app": "new"}, "")}
		b.Set(e.Key, next[i%len(next)])
	}
	b.Drop(app)
	require.Nil(t, b.Freeze().Index(app))

	require.Equal(t, len(entries), frozen.Len())
	require.EqualValues(t, 10, frozen.MeanSize())
	require.Zero(t, frozen.BadLen())
	for _, e := range entries {
		require.Same(t, e, frozen.Get(e.Key))
	}
	found, q := run(t, frozen, "app=old")
	require.Equal(t, before, found)
	require.Equal(t, "l:app", q.Index)
}

func TestABadEntryKeepsItsReason(t *testing.T) {
	stamp := storage.Stamp{Key: "/ns/a", Revision: 7}
	retry := func(context.Context) storage.Item { return storage.Item{Stamp: stamp} }
	e := index.NewEntry(storage.Item{Stamp: stamp, Err: errUnreadable, Retry: retry}, attrs, pool)
	require.Equal(t, stamp, e.Stamp)
	require.ErrorIs(t, e.Fault.Err, errUnreadable)
	require.Equal(t, stamp, e.Fault.Retry(t.Context()).Stamp)
}

func TestAnObjectThatCannotBeMatchedIsBad(t *testing.T) {
	for name, test := range map[string]struct {
		object   runtime.Object
		attrsErr error
	}{
		"its attributes fail": {&metav1.PartialObjectMetadata{}, errUnreadable},
		"it has no metadata":  {&metav1.Status{}, nil},
	} {
		item := storage.Item{Stamp: storage.Stamp{Key: "/ns/a"}, Object: test.object}
		e := index.NewEntry(item, func(runtime.Object) (labels.Set, fields.Set, error) { return nil, nil, test.attrsErr }, pool)
		require.NotNil(t, e.Fault, name)
		var read *corrupt.ReadError
		require.ErrorAs(t, e.Fault.Err, &read, name)
		require.Equal(t, "/ns/a", read.Key, name)
		require.Nil(t, e.Fault.Retry, name)
	}
}

func TestLookupAgreesWithEqualityInSelectors(t *testing.T) {
	for name, test := range map[string]struct {
		entry     *index.Entry
		attribute index.Attribute
		value     string
		found     bool
	}{
		"a label":                     {good("/ns/a", labels.Set{"app": "x"}, ""), app, "x", true},
		"an empty label":              {good("/ns/a", labels.Set{"app": ""}, ""), app, "", true},
		"a missing label":             {good("/ns/a", nil, ""), app, "", false},
		"a field":                     {good("/ns/a", nil, "n1"), node, "n1", true},
		"a field that is but a label": {good("/ns/a", labels.Set{"node": "n1"}, ""), node, "", true},
		"a bad entry":                 {bad("/ns/a"), node, "", false},
		"no entry":                    {nil, node, "", false},
	} {
		value, found := test.entry.Lookup(test.attribute)
		require.Equal(t, test.value, value, name)
		require.Equal(t, test.found, found, name)
	}
}
