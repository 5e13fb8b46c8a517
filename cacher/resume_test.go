package cacher_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestWatchersThatResumeTogetherShareTheirReads(t *testing.T) {
	t.Parallel()
	before := start(t)
	ids := fixture.Names("ns", 10)
	var versions []string
	for _, id := range ids {
		versions = append(versions, fixture.Put(t, before, id, ""))
	}
	in := startOn(t, before.server)
	var watchers []watch.Interface
	for i := range 1000 {
		watchers = append(watchers, fixture.Watch(t, in, fixture.At(versions[len(ids)-1-i%len(ids)], "")))
	}
	fixture.Put(t, in, "ns/live", "")
	for i, w := range watchers {
		fixture.Expect(t, w, append(fixture.Prefixed("ADDED", ids[len(ids)-i%len(ids):]), "ADDED ns/live")...)
	}
	require.Positive(t, in.metric("freshet_catch_ups_total"))
	require.LessOrEqual(t, in.metric("freshet_catch_ups_total"), 5.0)
}

func TestAWatchHandsOverToTheLogUnderWrites(t *testing.T) {
	t.Parallel()
	in := start(t, func(c *cacher.Config) { c.HistoryBytes = 20_000 })
	from, ids := in.sync(), fixture.Names("ns", 400)
	var watchers []watch.Interface
	for i, id := range ids {
		fixture.Put(t, in, id, "")
		if i%50 == 49 {
			watchers = append(watchers, fixture.Watch(t, in, fixture.At(from, "")))
		}
	}
	for _, w := range watchers {
		fixture.Expect(t, w, fixture.Prefixed("ADDED", ids)...)
	}
	fixture.Delete(t, in, ids[0])
	for _, w := range watchers {
		fixture.Expect(t, w, "DELETED "+ids[0])
	}
	require.Positive(t, in.metric("freshet_catch_ups_total"), "no watch began below the log")
}
