package managed

import (
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// fieldSet is the FieldsV1 tree. An empty node is a member, as is one that has the child ".".
// structured-merge-diff has such a type, but in another major version for each Kubernetes release.
type fieldSet map[string]fieldSet

const (
	fieldPrefix = "f:"
	keyPrefix   = "k:"
	// wildcard stands for all keys of a map, but for those under it.
	wildcard = "*"
	// manyKeys is the least number that is worth a wildcard.
	manyKeys = 64
)

// fieldsOf is empty for an entry that is damaged.
func fieldsOf(entry metav1.ManagedFieldsEntry) fieldSet {
	var owned fieldSet
	if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &owned) != nil || owned == nil {
		return fieldSet{}
	}
	return owned
}

// rewrite returns entries with edited fields, and without those that have none left.
func rewrite(entries []metav1.ManagedFieldsEntry, edit func(fieldSet)) (edited []metav1.ManagedFieldsEntry) {
	for _, entry := range entries {
		owned := fieldsOf(entry)
		edit(owned)
		if len(owned) > 0 {
			entry.FieldsV1 = owned.encode()
			edited = append(edited, entry)
		}
	}
	return edited
}

func (s fieldSet) encode() *metav1.FieldsV1 {
	text, _ := json.Marshal(s) // It has only strings.
	return metav1.NewFieldsV1(string(text))
}

func (s fieldSet) child(step string) fieldSet {
	if s[step] == nil {
		s[step] = fieldSet{}
	}
	return s[step]
}

func (s fieldSet) add(other fieldSet) {
	for step, below := range other {
		s.child(step).add(below)
	}
}

func (s fieldSet) insert(path []string) {
	for _, step := range path {
		s = s.child(step)
	}
}

// remove drops a member, and all below it.
func (s fieldSet) remove(path []string) {
	below, found := s[path[0]]
	if found && len(path) > 1 && len(below) > 0 {
		below.remove(path[1:])
	} else if len(path) > 1 {
		return
	}
	if len(path) == 1 || len(below) == 0 {
		delete(s, path[0])
	}
}

// subtract removes the leaves of other.
func (s fieldSet) subtract(other fieldSet) {
	for step, below := range other {
		own, found := s[step]
		if !found || len(own) == 0 && len(below) > 0 {
			continue
		}
		own.subtract(below)
		if len(own) == 0 {
			delete(s, step)
		}
	}
}

// abridge puts a wildcard wherever the set has most keys of a large map.
func (s fieldSet) abridge(content map[string]any) {
	others := fieldSet{}
	for name, value := range content {
		below, owned := s[fieldPrefix+name]
		if inner, isMap := value.(map[string]any); isMap && len(below) > 0 {
			below.abridge(inner)
		}
		if !owned || len(below) > 0 {
			others.child(fieldPrefix + name)
		}
	}
	if covered := len(content) - len(others); covered < max(manyKeys, len(others)) {
		return
	}
	for name := range content {
		if others[fieldPrefix+name] == nil {
			delete(s, fieldPrefix+name)
		}
	}
	s[wildcard] = others
}

// expand undoes abridge.
func (s fieldSet) expand(content map[string]any) {
	others, abridged := s[wildcard]
	delete(s, wildcard)
	for step, below := range s {
		inner, _ := content[strings.TrimPrefix(step, fieldPrefix)].(map[string]any)
		below.expand(inner)
	}
	for name := range content {
		if abridged && others[fieldPrefix+name] == nil {
			s.child(fieldPrefix + name)
		}
	}
}

// visitLeaves walks a JSON value. A list is one leaf, unless the set shows that its items have keys.
// A member of the set that the value lacks is a leaf too, and nil.
func (s fieldSet) visitLeaves(value any, path []string, visit func(path []string, value any)) {
	children := map[string]any{}
	switch typed := value.(type) {
	case map[string]any:
		for name, child := range typed {
			children[fieldPrefix+name] = child
		}
	case []any:
		if names := s.keyNames(); names != nil {
			for _, item := range typed {
				children[keyStep(item, names)] = item
			}
		}
	}
	if len(children) == 0 {
		visit(path, value)
	}
	for step := range s {
		_, found := children[step]
		if !found && value != nil && (strings.HasPrefix(step, fieldPrefix) || strings.HasPrefix(step, keyPrefix)) {
			visit(append(slices.Clip(path), step), nil)
		}
	}
	for step, child := range children {
		s[step].visitLeaves(child, append(slices.Clip(path), step), visit)
	}
}

// keyNames returns the fields that tell a list's items apart, or nil.
func (s fieldSet) keyNames() (names []string) {
	for step := range s {
		var key map[string]any
		if text, isKey := strings.CutPrefix(step, keyPrefix); isKey && json.Unmarshal([]byte(text), &key) == nil {
			for name := range key {
				names = append(names, name)
			}
			return names
		}
	}
	return nil
}

func keyStep(item any, names []string) string {
	fields, _ := item.(map[string]any)
	key := map[string]any{}
	for _, name := range names {
		key[name] = fields[name]
	}
	text, _ := json.Marshal(key) // It has come from JSON.
	return keyPrefix + string(text)
}
