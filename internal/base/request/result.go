package request

import (
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"
)

// Page is the answer to a list.
type Page struct {
	Objects  []runtime.Object
	Revision int64
	// LastKey is the key of the last object, if the range has keys after it.
	LastKey string
	// Remaining counts the keys after LastKey. Clients get the count only if it is positive and the list has no
	// selector.
	Remaining int64
}

// Fill writes a page into the caller's list. The items are shallow copies.
func (l List) Fill(list runtime.Object, page Page, pred apistorage.SelectionPredicate) error {
	pointer, err := meta.GetItemsPtr(list)
	if err != nil {
		return err
	}
	items, err := conversion.EnforcePtr(pointer)
	if err != nil {
		return err
	}
	filled := reflect.MakeSlice(items.Type(), len(page.Objects), len(page.Objects))
	itemType := items.Type().Elem()
	for i, obj := range page.Objects {
		item := reflect.ValueOf(obj)
		if item.Type().Elem() == itemType {
			item = item.Elem()
		} else if !item.Type().AssignableTo(itemType) {
			return fmt.Errorf("a %T cannot hold a %T", list, obj)
		}
		filled.Index(i).Set(item)
	}
	items.Set(filled)
	if page.Revision == 0 {
		return nil // a list that failed half way gets its items, but no metadata
	}

	token, remaining, err := apistorage.PrepareContinueToken(page.LastKey, l.Key, page.Revision,
		pred.Limit+page.Remaining, page.LastKey != "", apistorage.ListOptions{Predicate: pred})
	if err != nil {
		return err
	}
	if page.Remaining == 0 {
		remaining = nil
	}
	pred.SetShardInfoOnList(list)
	return Versioner.UpdateList(list, uint64(page.Revision), token, remaining)
}

// FirstItem points into the memory that Fill has given a list. It is nil if that has no items.
func FirstItem(list runtime.Object) *byte {
	pointer, err := meta.GetItemsPtr(list)
	if err != nil {
		return nil
	}
	items := reflect.ValueOf(pointer).Elem()
	if items.Len() == 0 {
		return nil
	}
	return (*byte)(items.UnsafePointer())
}

// Blank returns an empty object of the same type and, if that is unstructured,
// the same kind, which tells a codec the version to convert to.
func Blank(like runtime.Object) (runtime.Object, error) {
	if u, ok := like.(runtime.Unstructured); ok {
		return u.NewEmptyInstance(), nil
	}
	v, err := conversion.EnforcePtr(like)
	if err != nil {
		return nil, fmt.Errorf("unable to convert output object to pointer: %w", err)
	}
	return reflect.New(v.Type()).Interface().(runtime.Object), nil
}

// Assign makes out a shallow copy of obj.
func Assign(out, obj runtime.Object) error {
	v, err := conversion.EnforcePtr(out)
	if err != nil {
		return err
	}
	if reflect.TypeOf(out) != reflect.TypeOf(obj) {
		return fmt.Errorf("a %T cannot hold a %T", out, obj)
	}
	v.Set(reflect.ValueOf(obj).Elem())
	return nil
}
