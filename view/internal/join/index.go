package join

import (
	"cmp"
	"strings"

	"github.com/google/btree"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/cache/index"
)

// indexTree is an Index of one input at one step.
type indexTree struct{ items *btree.BTreeG[indexItem] }

// indexItem says that the object at a key has a value or, if it is bad, that its values are unknown.
type indexItem struct {
	bad        bool
	value, key string
}

func newIndexTree() *indexTree {
	const degree = 16
	return &indexTree{btree.NewG(degree, func(a, b indexItem) bool {
		if a.bad != b.bad {
			return a.bad
		}
		return cmp.Or(strings.Compare(a.value, b.value), strings.Compare(a.key, b.key)) < 0
	})}
}

func (t *indexTree) clone() *indexTree { return &indexTree{t.items.Clone()} }

// itemsOf returns the index items of an entry, which may be nil.
func itemsOf(ix *Index, entry *index.Entry) sets.Set[indexItem] {
	if entry == nil {
		return nil
	}
	bad := sets.New(indexItem{bad: true, key: entry.Key})
	if entry.Fault != nil {
		return bad
	}
	values, err := corrupt.Guard(entry.Key, func() ([]string, error) { return ix.Values(entry.Copy()), nil })
	if err != nil {
		return bad
	}
	items := sets.New[indexItem]()
	for _, value := range values {
		items.Insert(indexItem{value: value, key: entry.Key})
	}
	return items
}

// replace updates the tree for one changed object, and returns the look-ups whose answers change.
func (t *indexTree) replace(ix *Index, namespace string, old, next *index.Entry) (changed []dependency, faultChanged bool) {
	had, has := itemsOf(ix, old), itemsOf(ix, next)
	for item := range had.Union(has) {
		if has.Has(item) {
			t.items.ReplaceOrInsert(item)
		} else {
			t.items.Delete(item)
		}
		entersOrLeaves := had.Has(item) != has.Has(item)
		if item.bad {
			faultChanged = faultChanged || entersOrLeaves
			continue
		}
		for scope := range sets.New(namespace, "") {
			d := dependency{source: ix.Source, index: ix, namespace: scope, name: item.value}
			changed = append(changed, d)
			if entersOrLeaves {
				d.namesOnly = true
				changed = append(changed, d)
			}
		}
	}
	return changed, faultChanged
}

// keys returns the sorted keys that have from's value and badness, and that start with from's key.
func (t *indexTree) keys(from indexItem) (keys []string) {
	t.items.AscendGreaterOrEqual(from, func(item indexItem) bool {
		matches := item.bad == from.bad && item.value == from.value && strings.HasPrefix(item.key, from.key)
		if matches {
			keys = append(keys, item.key)
		}
		return matches
	})
	return keys
}
