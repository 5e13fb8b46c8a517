package cacher_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/storage"
)

// expectRebuild checks that the cache was rebuilt once, and what it holds now.
func (in *instance) expectRebuild(cause string, ids ...string) {
	in.t.Helper()
	fixture.Eventually(in.t, "the cache is ready again", func() bool {
		return in.metric("freshet_cache_rebuilds_total") > 0 && in.ReadinessCheck() == nil
	})
	require.Equal(in.t, 1.0, in.metric("freshet_cache_rebuilds_total"))
	require.Equal(in.t, 1.0, in.metric("freshet_cache_rebuilds_total", "cause="+cause))
	require.ElementsMatch(in.t, ids, fixture.IDs(fixture.List(in.t, in, fixture.At("0", ""))))
}

func dropDeletions(revision storage.Revision) []storage.Revision {
	if len(revision.Changes) == 1 && revision.Changes[0].Item == nil {
		return nil
	}
	return []storage.Revision{revision}
}

func TestALostDeletionIsFound(t *testing.T) {
	t.Parallel()
	tooOld := func(c *cacher.Config) {
		c.Features = &feature.Checker{}
		c.Features.SetRequestWatchProgress(feature.ForEtcd(map[string]string{"": "3.5.12"}))
	}
	for name, test := range map[string]struct {
		tweak func(*cacher.Config)
		then  func(in *instance, deleted int64)
		left  []string
	}{
		"after a compaction": {tweak: func(*cacher.Config) {}, then: func(in *instance, _ int64) {
			fixture.Compact(in.t, in.client, fixture.Revision(in.t, in.sync()))
		}},
		"after a compaction that the cache cannot reach": {tweak: tooOld, then: func(in *instance, deleted int64) {
			fixture.Compact(in.t, in.client, deleted)
		}},
		"by the key's next event": {tweak: func(*cacher.Config) {}, left: []string{"ns/a"}, then: func(in *instance, _ int64) {
			fixture.Put(in.t, in.store, "ns/a", "")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := start(t, test.tweak)
			in.tap.Alter(dropDeletions)
			w := fixture.Watch(t, in, fixture.At("0", ""))
			created := fixture.Put(t, in, "ns/a", "")
			fixture.Expect(t, w, "ADDED ns/a")
			test.then(in, fixture.Revision(t, fixture.Delete(t, in, "ns/a")))
			fixture.Expect(t, w, "ERROR 410", "CLOSED")
			in.expectRebuild("mismatch", test.left...)
			fixture.Expect(t, fixture.Watch(t, in, fixture.At(created, "")), "ERROR 410")
		})
	}
}

func TestAHealthyEtcdCausesNoRebuild(t *testing.T) {
	t.Parallel()
	in := start(t)
	for i := 0; in.metric("apiserver_storage_consistency_checks_total", "status=success") < 4; i++ {
		fixture.Put(t, in, "ns/"+version(int64(i%20)), "v="+version(int64(i)))
		current := in.sync()
		if i%50 == 10 {
			fixture.Compact(t, in.client, fixture.Revision(t, current))
		}
	}
	require.Zero(t, in.metric("freshet_cache_rebuilds_total"))
}

func TestAnEventBelowAnnouncedProgressForcesARebuild(t *testing.T) {
	t.Parallel()
	for _, ahead := range []int64{0, 1} {
		in := start(t)
		w := fixture.Watch(t, in, fixture.At(in.sync(), ""))
		in.tap.Alter(func(r storage.Revision) []storage.Revision { return []storage.Revision{{Number: r.Number + ahead}, r} })
		fixture.Put(t, in, "ns/a", "")
		fixture.Expect(t, w, "ERROR 410")
		in.expectRebuild("order", "ns/a")
	}
}

func TestProgressThatFallsIsIgnored(t *testing.T) {
	t.Parallel()
	in := start(t)
	w := fixture.Watch(t, in, fixture.At(in.sync(), ""))
	in.tap.Alter(func(r storage.Revision) []storage.Revision {
		return []storage.Revision{r, {Number: r.Number - 1}, {Number: 0}}
	})
	for _, id := range []string{"ns/a", "ns/b"} {
		written := fixture.Put(t, in, id, "")
		fixture.Expect(t, w, "ADDED "+id)
		require.Equal(t, written, in.sync())
		require.Equal(t, written, fixture.List(t, in, fixture.At("0", "")).ResourceVersion)
	}
	require.Zero(t, in.metric("freshet_cache_rebuilds_total"))
}
