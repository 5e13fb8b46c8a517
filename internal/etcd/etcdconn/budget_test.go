package etcdconn

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTheBudgetEarnsItsTimeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := NewBudget()
		const pass = 200 * time.Millisecond
		// greedy reads whenever it may, and counts its reads.
		greedy := func(d time.Duration) (reads int) {
			for began := time.Now(); time.Since(began) < d; time.Sleep(pass) {
				if budget.HasTime() {
					reads++
					before := budget.Spent()
					time.Sleep(pass)
					// Stores that are served in one pass pay for it once, whatever comes between.
					budget.Charge(time.Millisecond, before)
					budget.Charge(pass, before)
					budget.Charge(pass, before)
				}
			}
			return reads
		}
		require.Equal(t, 2, greedy(2*time.Second))
		require.InDelta(t, 150, greedy(10*time.Minute), 1, "a twentieth of the time")
		time.Sleep(time.Hour)
		require.Equal(t, 2, greedy(2*time.Second), "a rest earns no more than the burst")
	})
}
