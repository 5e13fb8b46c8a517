package delivery_test

import (
	"context"
	"net/http/httptest"
	goruntime "runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/internal/delivery"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// client is the far end of a response. If it stalls, its writes wait for the end of the test.
type client struct {
	*httptest.ResponseRecorder
	ctx     context.Context
	stalls  bool
	settled *atomic.Int64
}

func (c *client) CloseNotify() <-chan bool { return nil }

func (c *client) Write(p []byte) (int, error) {
	if c.stalls && c.ctx.Err() == nil {
		c.settled.Add(1)
		<-c.ctx.Done()
	}
	// An error would start apimachinery's backoff, which cannot run on fake time.
	return len(p), nil
}

// heapOfWatchers returns the heap for each of many, once all are idle or stalled.
func heapOfWatchers(t *testing.T, filtered, stalls bool, encoding string) (each int64) {
	const watchers = 50
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var settled atomic.Int64
		list := configMaps(30, 10_000)
		h := handler(&registry{send: func(ctx context.Context, events chan<- watch.Event) {
			done := sendingInitial(ctx)
			for i := range list.Items {
				send(ctx, events, watch.Added, list.Items[i].DeepCopy())
			}
			done()
			// The first ends the initial events, so the second is a live one.
			send(ctx, events, watch.Bookmark, configMap(0, 0))
			send(ctx, events, watch.Bookmark, configMap(0, 0))
			if !stalls {
				settled.Add(1)
			}
			<-ctx.Done()
		}}, filtered, "")
		before := fixture.LiveHeap()
		for range watchers {
			request := ask{watchListPath, runtime.ContentTypeJSON, encoding}.request(ctx, "")
			go h.ServeHTTP(&client{httptest.NewRecorder(), ctx, stalls, &settled}, request)
			// A handler that is still writing would hold a compressor of more than 1 MB.
			synctest.Wait()
		}
		each = (fixture.LiveHeap() - before) / watchers
		goruntime.KeepAlive(list) // It is part of the heap before.
		require.EqualValues(t, watchers, settled.Load())
		cancel()
		time.Sleep(2 * delivery.SharedLifetime) // The shared events are global, and their timer ends with the bubble.
	})
	return each
}

func TestAnIdleWatcherHoldsNoBufferAndAStalledOneABoundedOne(t *testing.T) {
	delivery.ForgetSharedEvents() // Those of earlier tests would otherwise be freed during a measurement.
	for _, encoding := range []string{"identity", "gzip"} {
		idle := heapOfWatchers(t, true, false, encoding) - heapOfWatchers(t, false, false, encoding)
		stalled := heapOfWatchers(t, true, true, encoding) - heapOfWatchers(t, false, true, encoding)
		t.Logf("%s: an idle watcher holds %d bytes more than upstream's, and a stalled one %d", encoding, idle, stalled)
		require.Less(t, idle, int64(16<<10), encoding)
		require.Less(t, stalled, int64(128<<10), encoding)
	}
}
