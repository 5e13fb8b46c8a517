package informer_test

import (
	"encoding/base64"
	"math/rand"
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
		fixture.LiveHeap()
		stats := informer.StatsOf(packed)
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
	})
}

// The heap also has keys and labels, which PackedBytes leaves out. Those are the same in both runs, so they cancel.
func TestPackedBytesFollowTheHeap(t *testing.T) {
	const pods = 6000
	measure := func(noteBytes int) (heap, packedBytes int64) {
		note := func(seed int) string {
			random := make([]byte, noteBytes)
			_, _ = rand.New(rand.NewSource(int64(seed))).Read(random)
			return base64.StdEncoding.EncodeToString(random)
		}
		synctest.Test(t, func(t *testing.T) {
			api := newSource("typed", true)
			packed := informer.New(api, api.example(), 0, nil)
			run(t, packed)
			for i := range pods {
				p := replica(i, i/2, true)
				p.Annotations = map[string]string{"own": note(i), "workload": note(pods + i/2)}
				api.put(p)
				synctest.Wait()
			}
			with, stats := fixture.LiveHeap(), informer.StatsOf(packed)
			require.Equal(t, pods, stats.Packed)
			require.NoError(t, packed.GetStore().Replace(nil, ""))
			heap, packedBytes = with-fixture.LiveHeap(), stats.PackedBytes
		})
		require.Less(t, packedBytes, heap)
		return heap, packedBytes
	}
	smallHeap, smallBytes := measure(0)
	largeHeap, largeBytes := measure(450)
	require.InEpsilon(t, largeHeap-smallHeap, largeBytes-smallBytes, 0.1)
}

func TestAnOrdinaryInformerHasOnlyObjects(t *testing.T) {
	ordinary := cache.NewSharedIndexInformer(nil, podNumber(0), 0, nil)
	require.NoError(t, ordinary.GetStore().Add(podNumber(0)))
	require.Equal(t, informer.Stats{Objects: 1}, informer.StatsOf(ordinary))
}
