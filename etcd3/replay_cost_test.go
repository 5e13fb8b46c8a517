package etcd3

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
)

// meterOn returns a meter of a replay on an etcd of a size.
func meterOn(dataBytes int64) *replayMeter {
	m := &replayMeter{budget: etcdconn.NewBudget(), dataBytes: func() int64 { return dataBytes }, revisions: 100}
	m.start()
	return m
}

// silentFor reports whether the replay may go on after a silence.
func (m *replayMeter) silentFor(d time.Duration, asked bool) bool {
	for range d / quietTime {
		time.Sleep(quietTime)
		if !m.quiet(asked) {
			return false
		}
		m.start()
	}
	return true
}

func TestAHungReplayEndsAndLeavesLittleDebt(t *testing.T) {
	for _, dataBytes := range []int64{1 << 10, 1 << 30} {
		synctest.Test(t, func(t *testing.T) {
			m := meterOn(dataBytes)
			require.False(t, m.silentFor(11*time.Second, true))
			time.Sleep(45 * time.Second)
			require.True(t, m.budget.HasTime())
		})
	}
}

func TestASilenceIsWorkOnlyIfHistoryFollowsIt(t *testing.T) {
	for _, history := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			m := meterOn(1 << 30)
			require.True(t, m.silentFor(3*time.Second, false))
			require.Equal(t, !history, m.heard(history, false))
			require.Equal(t, history, m.budget.Spent() > 2*time.Second)
		})
	}
}
