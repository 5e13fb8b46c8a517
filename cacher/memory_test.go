package cacher_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestHistoryStaysWithinItsBytes(t *testing.T) {
	t.Parallel()
	const budget = 100_000
	tracking, freed := track("p00000")
	in := start(t, tracking, func(c *cacher.Config) { c.HistoryBytes = budget })
	ids := fixture.Names("ns", 10)
	fixture.Load(t, in.client, ids, "")
	opts := fixture.At("", "")
	opts.Predicate.Limit = 3
	opts.Predicate.Continue = fixture.List(t, in, opts).Continue
	for range 50 {
		fixture.Load(t, in.client, ids, "v=new")
		in.sync()
		require.LessOrEqual(t, in.metric("freshet_history_bytes"), float64(budget))
	}
	require.True(t, freed(), "an abandoned list pins nothing")

	page := fixture.List(t, in, opts)
	require.Equal(t, ids[3:6], fixture.IDs(page))
	require.Empty(t, page.Items[0].Labels)
	require.EqualValues(t, 1, in.tap.Lists.Load())
}

func TestAWatchListThatIsNotReadIsDropped(t *testing.T) {
	t.Parallel()
	tracking, freed := track("p00099")
	in := start(t, tracking, func(c *cacher.Config) { c.HistoryWindow = 300 * time.Millisecond })
	ids := fixture.Names("ns", 100)
	fixture.Load(t, in.client, ids, "v=1")
	w := fixture.Watch(t, in, fixture.WatchList(""))
	fixture.Load(t, in.client, ids, "v=2")
	fixture.Eventually(t, "its snapshot is freed", freed)
	last := ""
	for event := range w.ResultChan() {
		last = fixture.Describe(event)
	}
	require.Equal(t, "ERROR 410", last)
}
