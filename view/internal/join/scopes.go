package join

// This file says which parts of the sources a consistent read must wait for.

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/source"
)

// maxScopes bounds the calls to one source for one object. Past that, one call covers all.
const maxScopes = 8

// scope is a part of a source.
type scope struct {
	in *input
	storage.Range
}

// scope takes an empty name, or namespace too, for all.
func (in *input) scope(id types.NamespacedName) scope {
	return scope{in, storage.Range{Key: source.Key(in.Prefix, id), Recursive: id.Name == ""}}
}

func (s scope) covers(other scope) bool {
	return s.in == other.in && s.Contains(other.Key) && (s.Recursive || !other.Recursive)
}

// scopesOf is for a range of the view. The caller has the lock.
func (e *Engine) scopesOf(r storage.Range) []scope {
	var part types.NamespacedName
	if !e.Many { // Otherwise any origin may give any name.
		var inView bool
		if part, inView = e.Served.SourceScope(memstore.Prefix, r); !inView {
			return nil
		}
	}
	scopes := []scope{e.first.scope(part)}
	if part.Name != "" {
		return append(scopes, e.scopesRead(e.origins[source.Key(e.first.Prefix, part)].read)...)
	}
	for _, in := range e.inputs {
		switch {
		case in.readAcrossNamespaces:
			scopes = append(scopes, in.scope(types.NamespacedName{}))
		case in.readByConvert:
			scopes = append(scopes, in.joinedScope(part)...)
		}
	}
	return scopes
}

// scopesRead covers what one conversion has read.
func (e *Engine) scopesRead(read []dependency) (scopes []scope) {
	parts := map[*Source]sets.Set[types.NamespacedName]{}
	for _, d := range read {
		id := types.NamespacedName{Namespace: d.namespace, Name: d.name}
		if d.index != nil {
			id.Name = ""
		}
		if parts[d.source] == nil {
			parts[d.source] = sets.New[types.NamespacedName]()
		}
		parts[d.source].Insert(id)
	}
	for s, set := range parts {
		ids := set.UnsortedList()
		if len(ids) > maxScopes {
			ids = []types.NamespacedName{enclosing(ids)}
		}
		for _, id := range ids {
			scopes = append(scopes, e.inputs[s].joinedScope(id)...)
		}
	}
	return scopes
}

// enclosing returns the one namespace of some parts, or all.
func enclosing(ids []types.NamespacedName) types.NamespacedName {
	if slices.ContainsFunc(ids, func(id types.NamespacedName) bool { return id.Namespace != ids[0].Namespace }) {
		return types.NamespacedName{}
	}
	return types.NamespacedName{Namespace: ids[0].Namespace}
}

// joinedScope is scope for a part that a look-up has named. An API has no path for a namespace of a cluster-scoped
// resource, or for a namespaced object without one, so those have no scope. Only an object tells which kind the resource is.
func (in *input) joinedScope(id types.NamespacedName) []scope {
	if in.Metadata == nil || id == (types.NamespacedName{}) {
		return []scope{in.scope(id)}
	}
	in.mu.RLock()
	defer in.mu.RUnlock()
	for entry := range in.state.All(in.root(), "") {
		if namespaced := source.IDOfKey(in.Prefix, entry.Key).Namespace != ""; namespaced != (id.Namespace != "") {
			return nil
		}
		return []scope{in.scope(id)}
	}
	return []scope{in.scope(types.NamespacedName{})}
}
