package cacher_test

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestAStalledWatcher(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		historyBytes int64
		compact      bool
	}{
		"reads on from the log":                {},
		"reads on from etcd":                   {historyBytes: 1},
		"gets 410 once etcd has compacted too": {historyBytes: 1, compact: true},
	} {
		t.Run(name, func(t *testing.T) {
			in := start(t, func(c *cacher.Config) { c.HistoryBytes = test.historyBytes })
			from := fixture.At(in.sync(), "")
			stalled, other := fixture.Watch(t, in, from), fixture.Watch(t, in, from)
			ids := fixture.Names("ns", 150)
			for _, id := range ids {
				fixture.Put(t, in, id, "")
				fixture.Expect(t, other, "ADDED "+id)
			}
			require.Positive(t, in.metric("freshet_watcher_lag_revisions"))
			if !test.compact {
				fixture.Expect(t, stalled, fixture.Prefixed("ADDED", ids)...)
				require.Equal(t, test.historyBytes > 0, in.metric("freshet_catch_ups_total") > 0, "whether it read from etcd")
				return
			}
			fixture.Compact(t, in.client, fixture.Touch(t, in.client), in)
			for _, id := range ids {
				got := fixture.Describe(fixture.Next(t, stalled))
				if got == "ERROR 410" {
					fixture.Expect(t, stalled, "CLOSED")
					return
				}
				require.Equal(t, "ADDED "+id, got)
			}
			t.Fatal("the watch got events that no one has any more")
		})
	}
}

func TestAWatcherThatNothingMatchesNeverExpires(t *testing.T) {
	t.Parallel()
	in := start(t, func(c *cacher.Config) { c.HistoryBytes = 1 })
	w := fixture.Watch(t, in, fixture.At(in.sync(), "app=rare"))
	for _, id := range fixture.Names("ns", 20) {
		fixture.Put(t, in, id, "app=common")
	}
	fixture.Compact(t, in.client, fixture.Revision(t, in.sync()), in)
	fixture.Put(t, in, "ns/a", "app=rare")
	fixture.Expect(t, w, "ADDED ns/a")
	require.Zero(t, in.metric("freshet_catch_ups_total"))
}

func TestLeavingASelector(t *testing.T) {
	t.Parallel()
	in := start(t)
	from := fixture.At(fixture.Put(t, in, "ns/a", "app=x,v=old"), "app=x")
	live := fixture.Watch(t, in, from)
	left := fixture.Put(t, in, "ns/a", "app=y,v=new")
	fixture.Put(t, in, "ns/a", "app=x")
	restarted := startOn(t, in.server)

	for _, event := range []runtime.Object{
		fixture.Expect(t, live, "DELETED ns/a").Object,
		fixture.Expect(t, fixture.Watch(t, restarted, from), "DELETED ns/a").Object,
		fixture.Expect(t, fixture.Watch(t, in.store, from), "DELETED ns/a").Object,
	} {
		require.Equal(t, "old", event.(*example.Pod).Labels["v"])
		require.Equal(t, left, event.(*example.Pod).ResourceVersion)
	}
	fixture.Expect(t, live, "ADDED ns/a")
}

func TestWatchFromAListOfAQuietCompactedResource(t *testing.T) {
	t.Parallel()
	for _, resourceVersion := range []string{"", "0"} {
		in := start(t)
		fixture.Put(t, in, "ns/a", "")
		in.sync()
		fixture.Touch(t, in.client)
		fixture.Compact(t, in.client, fixture.Touch(t, in.client), in)

		w := fixture.Watch(t, in, fixture.At(fixture.List(t, in, fixture.At(resourceVersion, "")).ResourceVersion, ""))
		fixture.Put(t, in, "ns/b", "")
		fixture.Expect(t, w, "ADDED ns/b")
	}
}

func TestInitialLiveAndReplayedEventsShareAnEncoding(t *testing.T) {
	t.Parallel()
	in := start(t)
	from := fixture.At(in.sync(), "")
	live := fixture.Watch(t, in, from)
	fixture.Put(t, in, "ns/a", "")
	events := []runtime.Object{
		(<-live.ResultChan()).Object,
		(<-fixture.Watch(t, in, from).ResultChan()).Object,
		(<-fixture.Watch(t, in, fixture.WatchList("")).ResultChan()).Object,
	}
	encodings := 0
	for _, event := range events {
		require.NoError(t, event.(runtime.CacheableObject).CacheEncode("json", func(obj runtime.Object, w io.Writer) error {
			encodings++
			return fixture.Codec.Encode(obj, w)
		}, io.Discard))
	}
	require.Equal(t, 1, encodings)
}

func TestCloseEndsWatches(t *testing.T) {
	t.Parallel()
	in := start(t)
	ids := fixture.Names("ns", 50)
	fixture.Load(t, in.client, ids, "")
	idle, halfway := fixture.Watch(t, in, fixture.At(in.sync(), "")), fixture.Watch(t, in, fixture.At("", ""))
	fixture.Expect(t, halfway, "ADDED "+ids[0])
	in.Close()
	fixture.Expect(t, idle, "CLOSED")

	// A client that took this for a plain end would resume, and miss the rest.
	last := ""
	for event := range halfway.ResultChan() {
		last = fixture.Describe(event)
	}
	require.Equal(t, "ERROR 410", last)
}
