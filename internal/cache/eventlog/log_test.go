package eventlog_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/cache/eventlog"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/object"
	"github.com/freshet-io/freshet/internal/object/memory"
	"github.com/freshet-io/freshet/storage"
)

var pool = object.NewPool(object.Config{})

var everything = storage.Range{Key: "/", Recursive: true}

// writer appends to a log as a replica does.
type writer struct {
	*eventlog.Log
	tree     *index.Builder
	revision int64
}

func newWriter(budget int64) *writer {
	tree := index.NewBuilder()
	return &writer{eventlog.New(tree.Freeze(), 10, (*memory.Bound)(nil).History(budget, 0)), tree, 10}
}

// put writes keys in one revision, each with a value of the label "app".
func (w *writer) put(app string, keys ...string) {
	w.revision++
	record := &eventlog.Record{Revision: w.revision, Changes: make([]eventlog.Change, len(keys))}
	for i, key := range keys {
		item := storage.Item{Stamp: storage.Stamp{Key: key, Revision: w.revision}, Size: 100}
		item.Object = &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": app}}}
		if app == "bad" {
			item.Object, item.Err = nil, errors.New("unreadable")
		}
		change := &record.Changes[i]
		change.Key, change.New = key, index.NewEntry(item, apistorage.DefaultNamespaceScopedAttr, pool)
		change.Old = w.tree.Set(key, change.New)
	}
	w.Append(record, w.tree.Freeze())
	w.Woken().Wake()
}

func (w *writer) trimThrough(revision int64) {
	w.Trim(0, func(r *eventlog.Record) bool { return r.Revision <= revision })
}

// reader is a cursor that counts its wakes.
type reader struct {
	*eventlog.Cursor
	wakes int
}

func (w *writer) open(scope storage.Range, apps ...string) *reader {
	var terms []index.Term
	if len(apps) > 0 {
		terms = []index.Term{{Attribute: index.Attribute{Name: "app", Label: true}, Values: apps}}
	}
	r := &reader{}
	r.Cursor = w.Open(w.revision, scope, terms, func() { r.wakes++ })
	return r
}

func revisions(read eventlog.Reading) (numbers []int64) {
	for _, record := range read.Records {
		numbers = append(numbers, record.Revision)
	}
	return numbers
}

func TestACursorIsWokenOnceUntilItHasReadEverything(t *testing.T) {
	w := newWriter(1 << 30)
	r := w.open(everything)
	for range eventlog.BatchRecords + 1 {
		w.put("x", "/a")
	}
	read := r.Read(nil)
	require.Len(t, read.Records, eventlog.BatchRecords)
	require.True(t, read.More)
	w.put("x", "/a")
	require.Equal(t, 1, r.wakes)

	read = r.Read(nil)
	require.Equal(t, []int64{w.revision - 1, w.revision}, revisions(read))
	require.False(t, read.More)
	w.put("x", "/a")
	require.Equal(t, 2, r.wakes)
}

func TestALimitedReadSplitsNoRevision(t *testing.T) {
	w := newWriter(1 << 30)
	r := w.open(everything)
	w.put("x", "/a", "/b")
	w.put("x", "/a", "/b")
	require.Equal(t, eventlog.Reading{Position: 10, More: true}, r.ReadAtMost(nil, 1))
	require.Equal(t, []int64{11}, revisions(r.ReadAtMost(nil, 3)))
	require.False(t, r.ReadAtMost(nil, 2).More)
}

func TestRoutesWakeWhomAChangeMayConcern(t *testing.T) {
	w := newWriter(1 << 30)
	readers := map[string]*reader{
		"key":       w.open(storage.Range{Key: "/ns/a"}),
		"namespace": w.open(storage.Range{Key: "/ns/", Recursive: true}),
		"x":         w.open(everything, "x"),
		"y or z":    w.open(everything, "y", "z"),
	}
	woken := func(app, key string) (names []string) {
		w.put(app, key)
		for name, r := range readers {
			if r.wakes > 0 {
				names = append(names, name)
			}
			r.Read(nil)
			r.wakes = 0
		}
		return names
	}
	require.Empty(t, woken("other", "/ns2/a"))
	require.ElementsMatch(t, []string{"namespace", "x"}, woken("x", "/ns/ab"))
	require.ElementsMatch(t, []string{"namespace", "x", "y or z"}, woken("z", "/ns/ab"), "it leaves one and enters the other")
	require.ElementsMatch(t, []string{"key", "namespace"}, woken("other", "/ns/a"))
	require.ElementsMatch(t, []string{"x", "y or z"}, woken("bad", "/ns2/b"))
	readers["x"].Close()
	require.Empty(t, woken("x", "/ns2/c"))
}

func TestOnlyACursorThatMissedSomethingIsGone(t *testing.T) {
	w := newWriter(1 << 30)
	behind, idle := w.open(everything), w.open(everything, "rare")
	w.put("x", "/a")
	w.put("x", "/a")
	w.trimThrough(11)
	w.Advance(20)
	require.Equal(t, eventlog.Reading{Position: 20}, idle.Read(nil))
	require.Equal(t, eventlog.Reading{Position: 10, More: true, Gone: true}, behind.Read(nil))
	behind.Skip(11)
	require.Equal(t, []int64{12}, revisions(behind.Read(nil)))
}

func TestTheBudgetDropsTheOldestButNeverTheNewest(t *testing.T) {
	measure := newWriter(1 << 30)
	measure.put("x", "/a")
	first := measure.Stats().Bytes
	measure.put("x", "/a")
	w := newWriter(3 * (measure.Stats().Bytes - first))
	for range 10 {
		w.put("x", "/a")
	}
	require.EqualValues(t, 17, w.Floor())
	w.put("x", "/a", "/b", "/c", "/d", "/e", "/f")
	require.Equal(t, 1, w.Len())
	w.trimThrough(w.revision)
	require.Zero(t, w.Stats().Bytes)
}

func TestEachRevisionInTheLogHasItsState(t *testing.T) {
	w := newWriter(1 << 30)
	w.put("x", "/a")
	w.revision = 14
	w.put("x", "/b")
	w.Advance(17)
	w.trimThrough(11)
	for revision, objects := range map[int64]int{11: 1, 14: 1, 15: 2, 17: 2} {
		require.Equal(t, objects, w.StateAt(revision).Len(), "at %d", revision)
	}
	require.Nil(t, w.StateAt(10))
	require.Nil(t, w.StateAt(18))
	require.False(t, w.Changed(11, 14))
	require.True(t, w.Changed(11, 15))
}
