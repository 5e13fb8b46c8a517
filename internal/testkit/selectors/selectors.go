// Package selectors draws labels, and selectors of each kind that often match them.
package selectors

import (
	"fmt"
	"math/rand/v2"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/runtime"
)

var keys = []string{"app", "app.kubernetes.io/name", "tier", "rank"}

// value is from a few for some keys, and from many for others. It may be empty.
func value(random *rand.Rand, key int) string {
	if number := random.IntN(2 << (2 * key)); number > 0 {
		return fmt.Sprint(number)
	}
	return ""
}

// Labels returns a set that is not nil.
func Labels(random *rand.Rand) map[string]string {
	set := map[string]string{}
	for i, key := range keys {
		if random.IntN(4) > 0 {
			set[key] = value(random, i)
		}
	}
	return set
}

var operators = []selection.Operator{
	selection.Equals, selection.Equals, selection.DoubleEquals, selection.In, selection.In,
	selection.NotEquals, selection.NotIn, selection.Exists, selection.DoesNotExist, selection.GreaterThan, selection.LessThan,
}

// Selector returns one of up to three terms, or one that matches nothing.
func Selector(random *rand.Rand) labels.Selector {
	if random.IntN(30) == 0 {
		return labels.Nothing()
	}
	selector := labels.NewSelector()
	for range (random.IntN(12) + 3) / 4 {
		key, operator := random.IntN(len(keys)), operators[random.IntN(len(operators))]
		values := []string{value(random, key)}
		switch operator {
		case selection.In, selection.NotIn:
			values = append(values, value(random, key), value(random, key))
		case selection.Exists, selection.DoesNotExist:
			values = nil
		case selection.GreaterThan, selection.LessThan:
			values = []string{fmt.Sprint(random.IntN(20))}
		}
		term, err := labels.NewRequirement(keys[key], operator, values)
		runtime.Must(err)
		selector = selector.Add(*term)
	}
	return selector
}
