package intern

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"
)

// documents draws from few values, among them those that look alike.
func documents(depth int) *rapid.Generator[value] {
	leaves := rapid.SampledFrom([]value{nil, "", "a", "1", int64(0), int64(1), 0.0, math.Copysign(0, -1), 1.0, true, false,
		[]value(nil), map[string]value(nil), []string{"no JSON type"}})
	if depth == 0 {
		return leaves
	}
	inner := documents(depth - 1)
	return rapid.OneOf(leaves, rapid.SliceOfN(inner, 0, 2).AsAny(), rapid.MapOfN(rapid.SampledFrom([]string{"", "a", "b"}), inner, 0, 3).AsAny())
}

func TestSharingChangesNoContent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var objects []*unstructured.Unstructured
		var before []string
		like := &unstructured.Unstructured{}
		for _, spec := range rapid.SliceOfN(documents(3), 1, 20).Draw(t, "specs") {
			obj := &unstructured.Unstructured{Object: map[string]value{"spec": spec}}
			objects = append(objects, obj)
			before = append(before, fmt.Sprintf("%#v", obj.Object))
			Share(obj, 1, like)
			like = obj
		}
		for i, obj := range objects {
			require.Equal(t, before[i], fmt.Sprintf("%#v", obj.Object))
		}
	})
}

func TestAVersionSharesWhatDidNotChange(t *testing.T) {
	version := func(port int64, phase string) *unstructured.Unstructured {
		return &unstructured.Unstructured{Object: map[string]value{"spec": map[string]value{fmt.Sprint(port): []value{port}}, "status": phase}}
	}
	// Two parts may collide in the table, but hardly ever twice.
	shared := 0
	for port := range int64(10) {
		old, next := version(port, "Pending"), version(port, "Running")
		Share(next, maxSeen, old)
		if identical(old.Object["spec"], next.Object["spec"]) {
			shared++
		}
		require.Equal(t, "Running", next.Object["status"])
	}
	require.GreaterOrEqual(t, shared, 8)
}
