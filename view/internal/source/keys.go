package source

import (
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/storage"
)

// IsName reports whether a key can hold the name.
func IsName(name string) bool { return name != "" && len(content.IsPathSegmentName(name)) == 0 }

// IsNamespace allows the empty one.
func IsNamespace(namespace string) bool { return namespace == "" || IsName(namespace) }

// Key returns the key of an object or, without a name, of its namespace's directory.
func Key(prefix string, id types.NamespacedName) string {
	if id.Namespace == "" {
		return prefix + "/" + id.Name
	}
	return prefix + "/" + id.Namespace + "/" + id.Name
}

// IDOfKey undoes Key. For a namespace's directory, the name is empty.
func IDOfKey(prefix, key string) types.NamespacedName {
	namespace, name := path.Split(strings.TrimPrefix(key, prefix+"/"))
	return types.NamespacedName{Namespace: strings.TrimSuffix(namespace, "/"), Name: name}
}

// IDOf returns an object's namespace and name.
func IDOf(obj metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// SourceScope returns the part of the source that covers a range of the view. An
// empty namespace or name stands for all. It reports false if there is no such part.
func (s *Served) SourceScope(prefix string, r storage.Range) (types.NamespacedName, bool) {
	id := IDOfKey(prefix, r.Key)
	switch {
	case !r.Recursive:
		return s.Rename.ToSource(id)
	case s.Namespaced && id.Namespace == "":
		return id, true
	}
	namespace, ok := s.Rename.Namespace.ToSource(id.Namespace)
	return types.NamespacedName{Namespace: namespace}, ok && IsNamespace(namespace)
}

// VisitSorted visits the items of a range in key order, which a renaming may have upset.
func VisitSorted(items []storage.Item, r storage.Range, visit func(storage.Item) error) error {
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

// MetadataOf is for an object of the served type, which has some.
func MetadataOf(obj runtime.Object) metav1.Object {
	metadata, _ := meta.Accessor(obj)
	return metadata
}
