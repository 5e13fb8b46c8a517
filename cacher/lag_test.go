package cacher_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/features"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	gatetesting "k8s.io/component-base/featuregate/testing"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/storage"
)

func TestAHeldFeedSendsFewListsToEtcd(t *testing.T) {
	t.Parallel()
	in := start(t)
	release := in.hold()
	fixture.Put(t, in, "ns/a", "")
	var clients sync.WaitGroup
	var refused atomic.Int64
	for range 200 {
		clients.Go(func() {
			list, err := in.tryList("/pods", fixture.At("", ""))
			if err == nil {
				assert.Equal(t, []string{"ns/a"}, fixture.IDs(list))
				return
			}
			_, retryAfter := apierrors.SuggestsClientDelay(err)
			assert.True(t, apierrors.IsTooManyRequests(err) && retryAfter, "%v", err)
			refused.Add(1)
		})
	}
	clients.Wait()
	fixture.Eventually(t, "the lag shows", func() bool { return in.metric("freshet_cache_lag_seconds") > 0 })
	release()
	require.Positive(t, in.tap.Lists.Load())
	require.LessOrEqual(t, in.tap.Lists.Load(), int64(10))
	require.Positive(t, refused.Load())
	in.sync()
	require.Zero(t, in.metric("freshet_cache_lag_seconds"))
}

func TestTheFallbackCanBeSwitchedOff(t *testing.T) {
	gatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.ConsistentListFromCacheSkipTimeoutFallback, true)
	in, _ := behind(t)
	_, err := in.tryList("/pods", fixture.At("", ""))
	require.True(t, apierrors.IsTooManyRequests(err), "%v", err)
	require.Zero(t, in.tap.Lists.Load())
}

func TestAWatchListDoesNotChaseAMovingTarget(t *testing.T) {
	t.Parallel()
	in := start(t)
	ctx, cancel := context.WithTimeout(t.Context(), fixture.Timeout)
	var writing sync.WaitGroup
	defer writing.Wait()
	defer cancel()
	// The feed stays behind because each revision waits until 4 s after it was written.
	var written sync.Map
	in.tap.Alter(func(r storage.Revision) []storage.Revision {
		at, known := written.LoadOrStore(r.Number, time.Now())
		if known || len(r.Changes) > 0 {
			group.Sleep(ctx, time.Until(at.(time.Time).Add(4*time.Second)))
		}
		return []storage.Revision{r}
	})
	var latest atomic.Int64
	write := func() {
		revision := fixture.Load(t, in.client, []string{"ns/a"}, "")
		written.LoadOrStore(revision, time.Now())
		latest.Store(revision)
	}
	write()
	writing.Go(func() {
		for group.Sleep(ctx, 100*time.Millisecond) {
			write()
		}
	})

	target := latest.Load()
	w, err := in.Watch(ctx, "/pods", fixture.WatchList(""))
	require.NoError(t, err)
	end := revisionOf(t, fixture.Expect(t, w, "ADDED ns/a", "END"))
	require.GreaterOrEqual(t, end, target)
	require.Less(t, end, latest.Load(), "the feed is still behind")
	require.Equal(t, watch.Modified, fixture.Next(t, w).Type)
}
