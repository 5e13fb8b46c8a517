package informer

import (
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/packed"
)

// List returns the objects that match the selector, as a lister does, but unpacks only the matches. An empty namespace means
// all namespaces.
//
//	pods, err := informer.List[*corev1.Pod](factory.Core().V1().Pods().Informer(), "default", selector)
//
// Selector terms with =, == and in use an index. A label is indexed automatically once a list by that label has rejected 64
// objects. An informer keeps up to 64 such indexes, and drops them when it relists. Other selectors are matched against each
// object's labels, without unpacking. On an ordinary informer, List always scans.
func List[T any](from cache.SharedIndexInformer, namespace string, selector labels.Selector) ([]T, error) {
	if labels.MatchesNothing(selector) {
		return nil, nil
	}
	matches, err := packed.Select(from.GetIndexer(), packed.Query{Namespace: namespace, Selector: selector})
	if err != nil || len(matches) == 0 {
		return nil, err
	}
	objects := make([]T, len(matches))
	for i, match := range matches {
		var ok bool
		if objects[i], ok = match.(T); !ok {
			return nil, fmt.Errorf("the informer holds a %T, and not a %v", match, reflect.TypeFor[T]())
		}
	}
	return objects, nil
}
