package informer_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/informer"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestStatsFollowWhatIsHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pods = 1000
		api := newSource("typed", true)
		for i := range pods {
			api.put(replica(i, i/2, true))
		}
		packed := informer.New(api, api.example(), 0, nil)
		run(t, packed)
		require.NoError(t, packed.GetStore().Add(podNumber(0)))
		with, stats := fixture.LiveHeap(), informer.StatsOf(packed)
		want := informer.Stats{Objects: pods + 1, Packed: pods, PackedBytes: stats.PackedBytes}
		require.Equal(t, want, stats)

		for range 2 {
			packed.GetStore().List()
			fixture.LiveHeap()
		}
		want.DecodedCopies, want.Unpackings = pods, 2*pods
		require.Equal(t, want, informer.StatsOf(packed))
		time.Sleep(16 * time.Second)
		want.DecodedCopies = 0
		require.Equal(t, want, informer.StatsOf(packed))

		require.NoError(t, packed.GetStore().Replace(nil, ""))
		require.InEpsilon(t, with-fixture.LiveHeap(), stats.PackedBytes, 0.2)
	})
}

func TestAnOrdinaryInformerHasOnlyObjects(t *testing.T) {
	ordinary := cache.NewSharedIndexInformer(nil, podNumber(0), 0, nil)
	require.NoError(t, ordinary.GetStore().Add(podNumber(0)))
	require.Equal(t, informer.Stats{Objects: 1}, informer.StatsOf(ordinary))
}
