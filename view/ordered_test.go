package view_test

// This file has joins of stores, which may or may not count on one counter.

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/freshettest"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

// cachedPods has the pods of an etcd under a prefix.
func cachedPods(t testing.TB, etcd, prefix string) *cacher.Cacher {
	config := fixture.Config(etcd)
	config.Prefix = prefix
	return fixture.Cache(t, fixture.CacheConfig(fixture.Store(t, config)))
}

func joinStores(t testing.TB, first, second *cacher.Cacher, revisions view.Revisions) client {
	return openAdjusted(t, view.FromStore[pod](first), func(c *view.Config[pod]) {
		joinBy(share(t, view.FromStore[pod](second)), new(atomic.Int64))(c)
		c.Revisions = revisions
	}).await()
}

func (c client) sourceErrors() float64 {
	return fixture.Metric(c.t, "freshet_view_source_errors_total", "resource="+c.name)
}

func TestAJoinOfStoresOnOneEtcdHasItsRevisions(t *testing.T) {
	t.Parallel()
	etcd := fixture.Etcd(t, 0)
	for name, other := range map[string]struct {
		address   string
		revisions view.Revisions
	}{"found out": {etcd, 0}, "declared": {fixture.NewProxy(t, etcd).URL, view.HostRevisions}} {
		first, second := cachedPods(t, etcd, "/first"+name), cachedPods(t, other.address, "/second"+name)
		fixture.Put(t, first, "ns/a", "uses=x")
		fixture.Put(t, first, "ns/b", "uses=x")
		last := fixture.Put(t, second, "ns/x", "in=0")
		c := joinStores(t, first, second, other.revisions)
		_, meta := c.list(options{})
		require.Equal(t, last, meta.ResourceVersion, name)

		// The watch may have been cut after the first of that revision's two events.
		w := c.watch(options{ResourceVersion: last})
		fixture.Expect(t, w, "MODIFIED ns/b")
		for round := range 20 {
			versions := []string{fixture.Put(t, first, "ns/a", fmt.Sprint("uses=y", round)), fixture.Put(t, second, "ns/x", fmt.Sprint("in=", round+1))}
			versions = append(versions, fixture.Put(t, first, "ns/a", "uses=x"))
			for i, want := range []struct{ event, out string }{{"MODIFIED ns/a", ""}, {"MODIFIED ns/b", fmt.Sprint(round + 1)}, {"MODIFIED ns/a", fmt.Sprint(round + 1)}} {
				got := fixture.Expect(t, w, want.event).Object.(*served)
				require.Equal(t, []string{versions[i], want.out}, []string{got.ResourceVersion, got.Labels["out"]}, name)
			}
		}
		require.Zero(t, c.sourceErrors())
	}
}

func TestAFalseDeclarationOfOneCounterIsFoundOut(t *testing.T) {
	t.Parallel()
	for name, atStart := range map[string]bool{"at the start": true, "later": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first, second := cachedPods(t, fixture.Etcd(t, 0), "/first"), cachedPods(t, fixture.Etcd(t, 0), "/second")
			// Each counter is at the same revision after one write.
			fixture.Put(t, first, "ns/a", "uses=x")
			fixture.Put(t, second, "ns/x", "in=0")
			if atStart {
				fixture.Put(t, second, "ns/other", "")
			}
			c := joinStores(t, first, second, view.HostRevisions)
			require.Equal(t, atStart, c.sourceErrors() > 0)
			_, meta := c.list(options{})
			w := c.watch(options{ResourceVersion: meta.ResourceVersion})

			fixture.Put(t, second, "ns/x", "in=1")
			if atStart {
				fixture.Expect(t, w, "MODIFIED ns/a")
				return
			}
			fixture.Expect(t, w, "ERROR 410")
			require.Equal(t, "1", c.await().shown("ns/a"))
			require.EqualValues(t, 1, c.sourceErrors())
		})
	}
}

func TestAJoinOfStoresWithoutProgressReportsHasRevisionsOfItsOwn(t *testing.T) {
	t.Parallel()
	etcd := freshettest.StartEtcd(t, freshettest.WithoutWatchList()).URL()
	first, second := cachedPods(t, etcd, "/first"), cachedPods(t, etcd, "/second")
	fixture.Put(t, first, "ns/a", "uses=x")
	c := joinStores(t, first, second, 0)
	w := c.watch(options{})
	fixture.Expect(t, w, "ADDED ns/a")
	fixture.Put(t, second, "ns/x", "in=1")
	require.Equal(t, "1", c.shown("ns/a"))
	fixture.Expect(t, w, "MODIFIED ns/a")
}

func TestAVersionOfMoreThan64BitsGets410(t *testing.T) {
	t.Parallel()
	first, second := onOneEtcd(t)
	c := openAdjusted(t, first.source, joinBy(share(t, second.source), new(atomic.Int64))).await()
	fixture.Expect(t, c.watch(options{ResourceVersion: "17987896824313021419999999999999999999"}), "ERROR 410")
	_, err := c.List(t.Context(), &options{ResourceVersion: "17987896824313021"})
	require.True(t, apistorage.IsTooLargeResourceVersion(err), "%v", err)
}

// BenchmarkJoinOfStores gives the median time from a write to its event, while the other store is quiet.
func BenchmarkJoinOfStores(b *testing.B) {
	etcd := fixture.Etcd(b, 0)
	first, second := cachedPods(b, etcd, "/first"), cachedPods(b, etcd, "/second")
	fixture.Put(b, first, "ns/a", "uses=x")
	w := joinStores(b, first, second, view.HostRevisions).watch(options{})
	fixture.Expect(b, w, "ADDED ns/a")
	var took []time.Duration
	for b.Loop() {
		time.Sleep(rand.N(50 * time.Millisecond))
		began := time.Now()
		fixture.Put(b, second, "ns/x", fmt.Sprint("in=", len(took)))
		fixture.Expect(b, w, "MODIFIED ns/a")
		took = append(took, time.Since(began))
	}
	slices.Sort(took)
	b.ReportMetric(took[len(took)/2].Seconds()*1000, "event-median-ms")
}
