package etcdconn

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestStoresShareTheTimeForComparisonsAndNoneStarves(t *testing.T) {
	const day, every = 24 * time.Hour, 4 * time.Minute
	for name, costs := range map[string]map[time.Duration]int{
		"one large among many small": {15 * time.Second: 1, 2 * time.Millisecond: 200},
		"many large":                 {5 * time.Second: 10, time.Millisecond: 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			var all Paces
			stores := map[*Pace]time.Duration{}
			for cost, count := range costs {
				for range count {
					stores[all.Join()] = cost
				}
			}
			var spent time.Duration
			made := map[time.Duration]int{}
			for range 10 * day / every {
				for store, cost := range stores {
					if store.Allows() {
						store.Charge(cost)
						spent += cost
						made[cost]++
					}
				}
				time.Sleep(every)
			}
			require.Less(t, spent, 10*day/200, name)
			for cost, count := range costs {
				perDay := made[cost] / count / 10
				require.GreaterOrEqual(t, perDay, 6, "%s: comparisons of %v", name, cost)
				if cost < time.Second {
					require.EqualValues(t, day/every, perDay, "%s: a small store never waits", name)
				}
			}
		})
	}
}

func TestManyUrgentComparisonsDelayTheNextLikeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all Paces
		store := all.Join()
		for range 1000 {
			store.Charge(time.Second)
		}
		time.Sleep(249 * time.Second)
		require.False(t, store.Allows())
		time.Sleep(2 * time.Second)
		require.True(t, store.Allows())
	})
}
