package robustness

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/watch"
)

// sound returns a history without a fault. Revision 5 deletes two keys.
func sound() History {
	a1 := Object{"a", "a1", "red", 2}
	b1 := Object{"b", "b1", "red", 3}
	a2 := Object{"a", "a2", "red", 4}
	c1 := Object{"c", "c1", "red", 6}
	return History{
		Truth: Truth{Changes: []Change{{2, Object{}, a1}, {3, Object{}, b1}, {4, a1, a2}, {5, a2, Object{}}, {5, b1, Object{}}, {6, Object{}, c1}}},
		Operations: []Operation{
			{Verb: Put, Key: "a", Wrote: "a1", Call: 1, Return: 2},
			{Verb: Put, Key: "a", Saw: "a1", Wrote: "a2", Call: 3, Return: 4},
			{Verb: Put, Key: "a", Wrote: "never stored", Failed: true, Call: 3, Return: 4},
			{Verb: Get, Key: "a", Saw: "a2", Call: 5, Return: 6},
		},
		Lists: []List{{AtLeast: 4, Revision: 4, Items: []Object{a2, b1}}},
		Watches: []Watch{{Selector: "red", From: 1, Closed: true, Events: []Event{
			{watch.Added, a1}, {watch.Added, b1}, {watch.Modified, a2}, {watch.Bookmark, Object{Revision: 4}},
			{watch.Deleted, Object{"a", "a2", "red", 5}}, {watch.Deleted, Object{"b", "b1", "red", 5}}, {watch.Added, c1},
		}}},
	}
}

func TestEachCheckBites(t *testing.T) {
	require.NoError(t, sound().Check())
	for name, test := range map[string]struct {
		want  error
		spoil func(h *History, w *Watch)
	}{
		"a dropped event":        {ErrReliable, func(_ *History, w *Watch) { w.Events = slices.Delete(w.Events, 1, 2) }},
		"a wrong content":        {ErrReliable, func(_ *History, w *Watch) { w.Events[2].Value = "a1" }},
		"a repeated event":       {ErrUnique, func(_ *History, w *Watch) { w.Events = slices.Insert(w.Events, 1, w.Events[1]) }},
		"reordered events":       {ErrOrdered, func(_ *History, w *Watch) { w.Events[1], w.Events[2] = w.Events[2], w.Events[1] }},
		"half a revision":        {ErrAtomic, func(_ *History, w *Watch) { w.Events = w.Events[:5] }},
		"an early bookmark":      {ErrBookmarkable, func(_ *History, w *Watch) { w.Events[3].Revision = 5 }},
		"a late start":           {ErrResumable, func(_ *History, w *Watch) { w.Events = w.Events[1:] }},
		"a needless 410":         {ErrResumable, func(_ *History, w *Watch) { w.Expired, w.Compacted = true, 6 }},
		"a stale list":           {ErrFresh, func(h *History, _ *Watch) { h.Lists[0] = List{AtLeast: 4, Revision: 3, Items: h.Truth.At(3, "")} }},
		"a list with old items":  {ErrExact, func(h *History, _ *Watch) { h.Lists[0].Items = h.Truth.At(3, "") }},
		"a stale get":            {ErrLinearizable, func(h *History, _ *Watch) { h.Operations[3].Saw = "a1" }},
		"an update that is lost": {ErrLinearizable, func(h *History, _ *Watch) { h.Operations[1].Saw = "" }},
	} {
		t.Run(name, func(t *testing.T) {
			h := sound()
			test.spoil(&h, &h.Watches[0])
			require.ErrorIs(t, h.Check(), test.want)
		})
	}
}
