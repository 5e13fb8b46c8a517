package joins

// This file computes the views at any revision, without package view.
//
// The view "apps" serves each widget. It shows the "value" of the setting that the widget's label "uses" names, and
// those of the parts whose label "of" names the widget. The view "sandboxes" serves each letter in an inventory's label "has".
// A tenant sees the objects of each "team" that a binding gives to that "user".

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/freshet-io/freshet/integration/gadgets"
)

var (
	apps      = schema.GroupVersionResource{Group: "apps.example.com", Version: "v1", Resource: "gadgets"}
	sandboxes = schema.GroupVersionResource{Group: "sandboxes.example.com", Version: "v1", Resource: "gadgets"}
)

const admin = "admin"

type write struct {
	revision int64
	kind     kind
	name     string
	labels   map[string]string
	deleted  bool
}

// history is in the order of revisions.
type history []write

// reader is one user of one view.
type reader struct {
	user     string
	resource schema.GroupVersionResource
}

// picture has the description of each object, by name.
type picture map[string]string

func description(team, n, hint string) string {
	return fmt.Sprintf("team=%s n=%s hint=%s", team, n, hint)
}

func describe(served *object) string {
	hint, _, _ := unstructured.NestedString(served.Object, "spec", "hint")
	return description(served.GetLabels()["team"], served.GetLabels()["n"], hint)
}

// objects returns the last write to each object of a kind that exists at a revision, in the order of names.
func (h history) objects(k kind, revision int64) []write {
	byName := map[string]write{}
	for _, w := range h {
		if w.kind == k && w.revision <= revision {
			byName[w.name] = w
		}
	}
	existing := slices.DeleteFunc(slices.Collect(maps.Values(byName)), func(w write) bool { return w.deleted })
	return slices.SortedFunc(slices.Values(existing), func(a, b write) int { return strings.Compare(a.name, b.name) })
}

// shows returns what a reader must see at a revision.
func (h history) shows(r reader, revision int64) picture {
	values, teams := map[string]string{}, map[string]bool{}
	for _, s := range h.objects(setting, revision) {
		values[s.name] = s.labels["value"]
	}
	for _, b := range h.objects(binding, revision) {
		if b.labels["user"] == r.user {
			teams[b.labels["team"]] = true
		}
	}
	shown := picture{}
	show := func(name string, from write, hint string) {
		delete(shown, name)
		if r.user == admin || teams[from.labels["team"]] {
			shown[name] = description(from.labels["team"], from.labels["n"], hint)
		}
	}
	if r.resource == sandboxes {
		for _, i := range slices.Backward(h.objects(inventory, revision)) {
			for _, name := range i.labels["has"] {
				show(string(name), i, i.name+values[i.labels["uses"]])
			}
		}
		return shown
	}
	for _, w := range h.objects(widget, revision) {
		hint := values[w.labels["uses"]]
		for _, p := range h.objects(part, revision) {
			if p.labels["of"] == w.name {
				hint += "+" + p.labels["value"]
			}
		}
		show(strings.TrimPrefix(w.name, gadgets.Prefix), w, hint)
	}
	return shown
}

// accessChanged reports whether a write after a revision was to a binding that named a user, before or afterwards.
func (h history) accessChanged(user string, after int64) bool {
	named := map[string]bool{}
	for _, w := range h {
		if w.kind != binding {
			continue
		}
		names := w.labels["user"] == user
		if w.revision > after && (names || named[w.name]) {
			return true
		}
		named[w.name] = names
	}
	return false
}

// versionOf returns the revision of the last write to an object, or zero if the object does not exist.
func (h history) versionOf(k kind, name string) int64 {
	for _, w := range slices.Backward(h) {
		switch {
		case w.kind != k || w.name != name:
		case w.deleted:
			return 0
		default:
			return w.revision
		}
	}
	return 0
}
