package monitor

// This file records upstream's metrics of a watch cache, under their own names. For a shadow, the methods that
// the cache calls record nothing. The methods that requests call need no such check: a shadow serves no request.

import (
	"strconv"
	"time"

	upstream "k8s.io/apiserver/pkg/storage/cacher/metrics"
)

// Filled records an attempt to fill the cache.
func (r *Recorder) Filled(began time.Time, err error) {
	if r.shadow {
		return
	}
	if err != nil {
		upstream.WatchCacheInitializationErrors.WithLabelValues(r.Resource.Group, r.Resource.Resource).Inc()
		return
	}
	upstream.WatchCacheInitializations.WithLabelValues(r.Resource.Group, r.Resource.Resource).Inc()
	upstream.WatchCacheInitializationDuration.WithLabelValues(r.Resource.Group, r.Resource.Resource).Observe(time.Since(began).Seconds())
}

// Holds records the cache's revision, and the number of records in its history.
func (r *Recorder) Holds(revision int64, records int) {
	if r.shadow {
		return
	}
	upstream.RecordResourceVersion(r.Resource, uint64(revision))
	upstream.WatchCacheCapacity.WithLabelValues(r.Resource.Group, r.Resource.Resource).Set(float64(records))
}

// Waited records a reader's wait for freshness.
func (r *Recorder) Waited(began time.Time) {
	if r.shadow {
		return
	}
	upstream.WatchCacheReadWait.WithLabelValues(r.Resource.Group, r.Resource.Resource).Observe(time.Since(began).Seconds())
}

// ConsistentRead records the outcome of a consistent list. fallback is "true", "false" or "skipped".
func (r *Recorder) ConsistentRead(err error, fallback string) {
	upstream.ConsistentReadTotal.WithLabelValues(r.Resource.Group, r.Resource.Resource, strconv.FormatBool(err == nil), fallback).Inc()
}

// Compared records a comparison with the source: "success", "failure" or "error".
func (r *Recorder) Compared(status string) {
	if r.shadow {
		return
	}
	upstream.StorageConsistencyCheckTotal.WithLabelValues(r.Resource.Group, r.Resource.Resource, status).Inc()
}

// Listed records a list from the cache.
func (r *Recorder) Listed(index string, examined, returned int) {
	upstream.RecordListCacheMetrics(r.Resource, index, examined, returned)
}

// Sharded records the start of a sharded watch, and returns a function that records its end.
func (r *Recorder) Sharded() (stopped func()) {
	upstream.RecordShardedWatchStarted(r.Resource)
	return func() { upstream.RecordShardedWatchStopped(r.Resource) }
}

// Filtered records an event that a sharded watch has filtered out.
func (r *Recorder) Filtered() { upstream.RecordWatchFilteredEvent(r.Resource) }

// Applied records a revision's changes, and how long it took from the source into the cache.
func (r *Recorder) Applied(changes int, took time.Duration) {
	if r.shadow {
		return
	}
	r.received.Add(float64(changes))
	r.dispatched.Add(float64(changes))
	r.toCache().Observe(took.Seconds())
}

// Delivered records how long a revision took to reach a watcher.
func (r *Recorder) Delivered(received, applied time.Time) {
	now := time.Now()
	r.toWatcher().Observe(now.Sub(applied).Seconds())
	r.total().Observe(now.Sub(received).Seconds())
}
