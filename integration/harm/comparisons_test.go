//go:build !race

package harm_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/apis/example"

	"github.com/freshet-io/freshet/integration/harm"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// The budget is of the time that etcd takes, so a slower machine only makes fewer comparisons.
func TestComparisonsTakeAHundredthOfAnEtcdCore(t *testing.T) {
	t.Parallel()
	const keys, compactions, savedUp = 200_000, 10, 4 * time.Minute
	etcd := rig.Etcd(t, rig.Patched)
	client := fixture.Client(t, etcd.URL)
	fixture.Load(t, client, fixture.Names("ns", keys), "")
	used := func() time.Duration {
		usage, err := harm.ReadUsage(t.Context(), etcd.URL)
		require.NoError(t, err)
		return usage.CPU
	}
	loaded := used()
	cache := fixture.Cache(t, fixture.CacheConfig(fixture.Store(t, fixture.Config(etcd.URL))))
	filled, began := used(), time.Now()

	// Each compaction calls for a comparison. It is only announced, so that etcd has no other work.
	for range compactions {
		revision := fixture.Touch(t, client)
		_, err := client.Put(t.Context(), etcdconn.CompactKey, fmt.Sprint(revision))
		require.NoError(t, err)
		fixture.Eventually(t, "the cache has kept ahead of the compaction", func() bool {
			empty := &example.PodList{}
			require.NoError(t, cache.GetList(t.Context(), "/pods/empty", fixture.At("0", ""), empty))
			return fixture.Revision(t, empty.ResourceVersion) >= revision
		})
	}
	// The comparison after the fill never waits, and one more may overdraw the budget. Neither costs more than the fill.
	allowed := (savedUp+time.Since(began))/100 + 2*(filled-loaded)
	t.Logf("the fill cost etcd %v, and the rest %v of %v", filled-loaded, used()-filled, allowed)
	require.Less(t, used()-filled, allowed)
}
