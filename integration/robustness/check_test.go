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

// troubled adds to a sound history a failure for each excuse, in the order of the constants below.
func troubled() History {
	h := sound()
	h.Faults = []Fault{
		{Kind: Restarted, Instance: 1, Began: 10, Ended: 20, Revision: 3},
		{Kind: Outdated, Instance: 1, Began: 30, Ended: 40, Revision: 4},
		{Kind: Unreadable, Instance: 1, Began: 50, Ended: 60, Revision: 5},
		{Kind: Outage, Began: 80, Ended: 90, Revision: 6},
	}
	h.Failures = []Failure{
		{Instance: 1, Watch: true, Code: 410, Message: "the store was closed", Call: 5, Return: 11},
		{Instance: 1, Watch: true, Code: 500, Message: "a watch-list cannot be served", Call: 15, Return: 16},
		{Instance: 1, Watch: true, Code: 410, Message: "the cache had to be rebuilt", Call: 25, Return: 35},
		{Instance: 1, Watch: true, Code: 410, Message: "too old", Position: 3, Call: 70, Return: 71},
		{Instance: 1, Code: 500, Message: UnreadableMessage, Call: 55, Return: 56},
		{Instance: 1, Watch: true, Code: 410, Message: "a value could not be read", Position: 4, Call: 70, Return: 71},
		{Code: 410, Message: "too old", Position: 5, Compacted: 6},
		{Watch: true, Code: 410, Message: "no catch-up now", Position: 5},
		{Watch: true, Code: 410, Message: "no catch-up: the history " + brokenCatchUp, Position: 5, Call: 85, Return: 86},
	}
	h.Rebuilds[1] = 1
	h.RefusedCatchUps = 1
	return h
}

const (
	closed = iota
	notServed
	rebuilt
	belowRebuild
	unreadable
	overwritten
	compacted
	refused
	broken
)

func TestEachExcuseHasItsLimits(t *testing.T) {
	require.NoError(t, troubled().Check())
	for name, test := range map[string]struct {
		want  error
		spoil func(h *History, f []Failure)
	}{
		"closed before the restart":              {ErrAvailable, func(_ *History, f []Failure) { f[closed].Return = 9 }},
		"a watch-list refused after it":          {ErrAvailable, func(_ *History, f []Failure) { f[notServed].Call = 21 }},
		"rebuilt on the other instance":          {ErrAvailable, func(_ *History, f []Failure) { f[rebuilt].Instance = 0 }},
		"rebuilt after the recovery":             {ErrAvailable, func(_ *History, f []Failure) { f[rebuilt].Call = 41 }},
		"410 from after the rebuild":             {ErrResumable, func(_ *History, f []Failure) { f[belowRebuild].Position = 4 }},
		"410 for a list that etcd could give":    {ErrResumable, func(_ *History, f []Failure) { f[belowRebuild].Watch = false }},
		"a 500 that outlives its cause":          {ErrAvailable, func(_ *History, f []Failure) { f[unreadable].Call = 61 }},
		"a 500 with another cause":               {ErrAvailable, func(_ *History, f []Failure) { f[unreadable].Message = "oops" }},
		"410 from after the bad values":          {ErrAvailable, func(_ *History, f []Failure) { f[overwritten].Position = 5 }},
		"410 for values that were never bad":     {ErrAvailable, func(_ *History, f []Failure) { f[overwritten].Instance = 0 }},
		"410 at the compaction":                  {ErrResumable, func(_ *History, f []Failure) { f[compacted].Position = 6 }},
		"410 for the current state":              {ErrResumable, func(_ *History, f []Failure) { f[compacted].Position = 0 }},
		"a refusal that is not counted":          {ErrResumable, func(h *History, _ []Failure) { h.RefusedCatchUps = 0 }},
		"a refusal with a 500":                   {ErrAvailable, func(_ *History, f []Failure) { f[refused].Code = 500 }},
		"a catch-up that breaks on a sound etcd": {ErrAvailable, func(_ *History, f []Failure) { f[broken].Call = 91 }},
		"a 500 for an outage":                    {ErrAvailable, func(_ *History, f []Failure) { f[broken].Code = 500 }},
		"a rebuild for an outage":                {ErrAvailable, func(_ *History, f []Failure) { f[broken].Message = "the cache had to be rebuilt" }},
		"a second rebuild":                       {ErrSteady, func(h *History, _ []Failure) { h.Rebuilds[1] = 2 }},
		"a rebuild of the other instance":        {ErrSteady, func(h *History, _ []Failure) { h.Rebuilds[0] = 1 }},
	} {
		t.Run(name, func(t *testing.T) {
			h := troubled()
			test.spoil(&h, h.Failures)
			require.ErrorIs(t, h.Check(), test.want)
		})
	}
}
