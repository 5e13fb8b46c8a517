package informer

import (
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/packed"
)

// List returns what a lister does for a namespace, or for all if that is empty. It unpacks only the matches.
//
//	pods, err := informer.List[*corev1.Pod](factory.Core().V1().Pods().Informer(), "default", selector)
//
// Terms with =, == and in are looked up. A label gets its index once a list by it has rejected 64 objects.
// An informer has up to 64 such indexes, until it next lists from its server. On an ordinary informer, List scans.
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
