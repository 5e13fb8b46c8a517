package cacher_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/fields"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// examined lists, and returns how many entries that took.
func (in *instance) examined(opts apistorage.ListOptions, want ...string) int {
	fetched := func() float64 { return in.metric("apiserver_cache_list_fetched_objects_total") }
	before := fetched()
	require.ElementsMatch(in.t, want, fixture.IDs(fixture.List(in.t, in, opts)))
	return int(fetched() - before)
}

func TestIndexesAreBuiltOnDemandAndBounded(t *testing.T) {
	t.Parallel()
	in := start(t)
	fixture.Load(t, in.client, fixture.Names("ns", 300), "app=common")
	fixture.Put(t, in, "ns/a", "app=x")
	fixture.Put(t, in, "other/a", "app=y")
	byName := fixture.At("", "")
	byName.Predicate.Field = fields.OneTermEqualSelector("metadata.name", "a")
	for _, opts := range []apistorage.ListOptions{fixture.At("", "app in (x,y)"), byName} {
		require.Equal(t, 302, in.examined(opts, "ns/a", "other/a"))
		fixture.Eventually(t, "an index serves it", func() bool { return in.examined(opts, "ns/a", "other/a") == 2 })
	}
	fixture.Put(t, in, "ns/a", "app=y")
	require.Equal(t, 2, in.examined(fixture.At("", "app=y"), "ns/a", "other/a"))

	fixture.Eventually(t, "all places are taken", func() bool {
		for i := range 20 {
			in.examined(fixture.At("", fmt.Sprintf("label%d=x", i)))
		}
		require.LessOrEqual(t, in.metric("freshet_indexes"), 8.0)
		return in.metric("freshet_indexes") == 8
	})
	require.Equal(t, 2, in.examined(byName, "ns/a", "other/a"), "one that is in use keeps its place")
}
