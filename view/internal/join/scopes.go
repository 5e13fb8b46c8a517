package join

// This file says which parts of the sources a consistent read depends on.

import (
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/source"
)

// maxScopes bounds the calls to one source for one read. Past that, one call covers all.
const maxScopes = 8

// scope is a part of a source.
type scope struct {
	in *input
	storage.Range
	// byLabel is nil, or an index by label. The scope then has only the objects with that value.
	byLabel *Index
	value   string
}

// scope returns the scope of one object. An empty name gives a whole namespace, and an empty id gives the whole
// source.
func (in *input) scope(id types.NamespacedName) scope {
	return scope{in: in, Range: storage.Range{Key: source.Key(in.Prefix, id), Recursive: id.Name == ""}}
}

// covers reports whether s includes the keys of another scope. It ignores labels.
func (s scope) covers(other scope) bool {
	return s.in == other.in && s.Contains(other.Key) && (s.Recursive || !other.Recursive)
}

// keys yields the scope's keys at a step.
func (s scope) keys(at *step) iter.Seq[string] {
	if s.byLabel != nil {
		return slices.Values(at.indexes[s.byLabel].keys(indexItem{value: s.value, key: s.Key}))
	}
	return func(yield func(string) bool) {
		for entry := range at.state.All(s.Range, "") {
			if !yield(entry.Key) {
				return
			}
		}
	}
}

// exceeds reports whether the scope has more than count keys at a step.
func (s scope) exceeds(at *step, count int) bool {
	for range s.keys(at) {
		if count--; count < 0 {
			return true
		}
	}
	return false
}

// matches reports whether a step agrees with the stamps that the host has listed for the scope. through is the
// revision up to which the input is complete.
func (s scope) matches(at *step, through int64, listed []storage.Item) bool {
	found := 0
	for _, stamp := range listed {
		switch entry := at.state.Get(stamp.Key); {
		case entry == nil && stamp.Optional && stamp.Revision <= through: // The filter has left it out.
		case entry == nil || entry.Revision != stamp.Revision:
			return false
		default:
			found++
		}
	}
	return !s.exceeds(at, found)
}

// partOf returns the part of the first source that a range of the view comes from. It reports false if there is none.
func (e *Engine) partOf(r storage.Range) (types.NamespacedName, bool) {
	if e.Many {
		return types.NamespacedName{}, true // Any origin may give any name.
	}
	return e.Served.SourceScope(memstore.Prefix, r)
}

// scopesOf returns the scopes that a range depends on, in a view with its own revisions. The scope of the first source
// comes first. The caller has the lock.
func (e *Engine) scopesOf(r storage.Range) []scope {
	part, inView := e.partOf(r)
	if !inView {
		return nil
	}
	applied, scopes := e.applied(), []scope{e.first.scope(part)}
	if part.Name != "" || !scopes[0].exceeds(e.first.applied, 0) {
		return append(scopes, e.scopesRead(applied, e.origins[scopes[0].Key].read)...)
	}
	for _, in := range e.inputs {
		switch {
		case in.readAcrossNamespaces:
			scopes = append(scopes, in.scope(types.NamespacedName{}))
		case in.readByConvert:
			scopes = append(scopes, in.joinedScope(in.applied, part)...)
		}
	}
	return scopes
}

// scopesRead returns scopes that cover the given look-ups.
func (e *Engine) scopesRead(at sources, read []dependency) (scopes []scope) {
	parts := map[*Source]sets.Set[dependency]{}
	for _, d := range read {
		switch d.namesOnly = false; {
		case d.index != nil && d.index.Label == nil:
			d.index, d.name = nil, ""
		case d.index != nil && len(validation.IsValidLabelValue(d.name)) > 0:
			continue // No object can have that value.
		}
		if parts[d.source] == nil {
			parts[d.source] = sets.New[dependency]()
		}
		parts[d.source].Insert(d)
	}
	for s, set := range parts {
		in, all := e.inputOf[s], set.UnsortedList()
		if len(all) > maxScopes {
			all = []dependency{enclosing(all)}
		}
		for _, d := range all {
			id, value := types.NamespacedName{Namespace: d.namespace, Name: d.name}, ""
			if d.index != nil {
				id.Name, value = "", d.name
			}
			for _, part := range in.joinedScope(at[in.number], id) {
				part.byLabel, part.value = d.index, value
				scopes = append(scopes, part)
			}
		}
	}
	return scopes
}

// enclosing returns the namespace that all the look-ups share or, if they differ, the whole source.
func enclosing(all []dependency) dependency {
	if slices.ContainsFunc(all, func(d dependency) bool { return d.namespace != all[0].namespace }) {
		return dependency{}
	}
	return dependency{namespace: all[0].namespace}
}

// joinedScope returns the scope for a look-up, or none if no object can match. An API has no path for a cluster-scoped
// resource in a namespace, or for a namespaced object without one. Only an existing object tells whether the resource
// is namespaced, so for an empty source the scope is the whole source.
func (in *input) joinedScope(at *step, id types.NamespacedName) []scope {
	if in.Metadata == nil || id == (types.NamespacedName{}) {
		return []scope{in.scope(id)}
	}
	for entry := range at.state.All(in.root(), "") {
		if namespaced := source.IDOfKey(in.Prefix, entry.Key).Namespace != ""; namespaced != (id.Namespace != "") {
			return nil
		}
		return []scope{in.scope(id)}
	}
	return []scope{in.scope(types.NamespacedName{})}
}
