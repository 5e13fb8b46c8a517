//go:build !race

package harm_test

import (
	"context"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/apis/example"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

// instance is a store of pods that holds "ns/a", on an etcd of its own.
type instance struct {
	apistorage.Interface
	etcd *rig.Member
	// resource is the label of its metrics.
	resource string
}

func open(t *testing.T, version string) instance {
	t.Helper()
	in := instance{etcd: rig.Etcd(t, version), resource: fixture.Unique(t)}
	config := fixture.Config(in.etcd.URL)
	config.GroupResource.Resource = in.resource
	in.Interface, _ = kube137.Decorate(t, freshet.Decorator(), config)
	fixture.Eventually(t, "progress is supported", func() bool { return in.metric(t, "freshet_watch_progress_capability", "state=supported") == 1 })
	fixture.Put(t, in, "ns/a", "")
	fixture.List(t, in, fixture.At("", ""))
	return in
}

func (in instance) metric(t *testing.T, name string, with ...string) float64 {
	return fixture.Metric(t, name, append(with, "resource="+in.resource)...)
}

// freeze stops etcd's process, which leaves its connections open and silent.
func freeze(t *testing.T, etcd *rig.Member) (thaw func()) {
	t.Helper()
	client := fixture.Client(t, etcd.URL)
	fixture.Touch(t, client)
	etcd.Signal(syscall.SIGSTOP)
	fixture.Eventually(t, "etcd is silent", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		_, err := client.MemberList(ctx)
		return err != nil
	})
	return func() { etcd.Signal(syscall.SIGCONT) }
}

func TestConsistentListsGiveUpOnASilentEtcd(t *testing.T) {
	t.Parallel()
	in := open(t, rig.New)
	lag := func() float64 { return in.metric(t, "freshet_cache_lag_seconds") }
	require.Zero(t, lag())
	thaw := freeze(t, in.etcd)

	ctx, cancel := context.WithTimeout(t.Context(), fixture.Timeout)
	defer cancel()
	errs := make([]error, 20)
	var listing sync.WaitGroup
	for i := range errs {
		listing.Go(func() { errs[i] = in.GetList(ctx, "/pods", fixture.At("", ""), &example.PodList{}) })
	}
	listing.Wait()
	require.NoError(t, ctx.Err(), "the lists hung until their own deadline")
	for _, err := range errs {
		require.True(t, apierrors.IsTooManyRequests(err), "got %v", err)
		_, retry := apierrors.SuggestsClientDelay(err)
		require.True(t, retry, "a 429 says when to retry")
	}
	first := lag()
	require.Positive(t, first)
	fixture.Eventually(t, "the lag has grown", func() bool { return lag() > first })
	require.Equal(t, []string{"ns/a"}, fixture.IDs(fixture.List(t, in, fixture.At("0", ""))))

	thaw()
	fixture.Eventually(t, "a consistent list works", func() bool {
		return in.GetList(t.Context(), "/pods", fixture.At("", ""), &example.PodList{}) == nil
	})
	fixture.Eventually(t, "the lag is gone", func() bool { return lag() == 0 })
	require.Zero(t, in.metric(t, "freshet_cache_rebuilds_total"))
}

func TestAQuietWatchOutlastsACompactionAndARestart(t *testing.T) {
	t.Parallel()
	for _, version := range []string{rig.Patched, rig.New} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			in := open(t, version)
			client := fixture.Client(t, in.etcd.URL)
			// A list at "0" shows the cache's revision, and does not move it.
			cached := func() int64 { return fixture.Revision(t, fixture.List(t, in, fixture.At("0", "")).ResourceVersion) }
			w := fixture.Watch(t, in, fixture.At("0", ""))
			fixture.Expect(t, w, "ADDED ns/a")

			var compacted int64
			for range 5 {
				compacted = fixture.Touch(t, client)
			}
			require.Less(t, cached()+1, compacted, "the compaction must pass the revision that the feed would resume from")
			fixture.Compact(t, client, compacted, in)
			fixture.Eventually(t, "the cache is ahead of the compaction", func() bool { return cached() >= compacted })

			in.etcd.Signal(syscall.SIGTERM)
			fixture.Eventually(t, "etcd has shut down", in.etcd.Exited)
			in.etcd.Start(t)
			fixture.Load(t, fixture.Client(t, in.etcd.URL), []string{"ns/b"}, "")
			fixture.Expect(t, w, "ADDED ns/b")
			require.Zero(t, in.metric(t, "freshet_cache_rebuilds_total"))
		})
	}
}
