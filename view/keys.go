package view

import (
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/storage"
)

func isName(name string) bool { return name != "" && len(content.IsPathSegmentName(name)) == 0 }

// isNamespace allows the empty one.
func isNamespace(namespace string) bool { return namespace == "" || isName(namespace) }

func objectKey(prefix string, id types.NamespacedName) string {
	if id.Namespace == "" {
		return prefix + "/" + id.Name
	}
	return prefix + "/" + id.Namespace + "/" + id.Name
}

// idOfKey undoes objectKey. For a namespace's directory, the name is empty.
func idOfKey(prefix, key string) types.NamespacedName {
	namespace, name := path.Split(strings.TrimPrefix(key, prefix+"/"))
	return types.NamespacedName{Namespace: strings.TrimSuffix(namespace, "/"), Name: name}
}

func idOf(obj metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// sourceScope returns the part of the source that covers a range of the view. An
// empty namespace or name stands for all. It reports false if there is no such part.
func (s *shape) sourceScope(prefix string, r storage.Range) (types.NamespacedName, bool) {
	id := idOfKey(prefix, r.Key)
	switch {
	case !r.Recursive:
		return s.rename.toSource(id)
	case s.namespaced && id.Namespace == "":
		return id, true
	}
	namespace, ok := s.rename.Namespace.toSource(id.Namespace)
	return types.NamespacedName{Namespace: namespace}, ok && isNamespace(namespace)
}

// visitSorted visits the items of a range in key order, which a renaming may have upset.
func visitSorted(items []storage.Item, r storage.Range, visit func(storage.Item) error) error {
	slices.SortFunc(items, func(a, b storage.Item) int { return strings.Compare(a.Key, b.Key) })
	for i, item := range items {
		items[i] = storage.Item{}
		if !r.Contains(item.Key) {
			continue
		}
		if err := visit(item); err != nil {
			return err
		}
	}
	return nil
}
