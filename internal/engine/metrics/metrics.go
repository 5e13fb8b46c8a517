// Package metrics records a cache's metrics: upstream's, under their own names,
// and those that start with "freshet_".
package metrics

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	upstream "k8s.io/apiserver/pkg/storage/cacher/metrics"
	"k8s.io/component-base/metrics"
)

// Cache records for one cache.
type Cache struct {
	name schema.GroupResource
	// The counters are resolved once, as some are hit for each event.
	Initial, Terminated, Refused, CatchUps metrics.CounterMetric
	received, dispatched                   metrics.CounterMetric
	toCache, toWatcher, total              metrics.ObserverMetric
	unpublish, release                     func()
}

// New returns a cache's recorder.
func New(name schema.GroupResource) *Cache {
	release := Hold(name)
	for _, cause := range []string{"restore", "mismatch", "order", "compacted"} {
		count(rebuilds, name, 0, cause)
	}
	for _, bound := range []string{"distance", "bytes", "time", "slow"} {
		count(refusals, name, 0, bound)
	}
	g, r := name.Group, name.Resource
	return &Cache{
		release:    release,
		name:       name,
		received:   upstream.EventsReceivedCounter.WithLabelValues(g, r),
		dispatched: upstream.EventsCounter.WithLabelValues(g, r),
		Initial:    upstream.InitCounter.WithLabelValues(g, r),
		Terminated: upstream.TerminatedWatchersCounter.WithLabelValues(g, r),
		Refused:    refused.WithLabelValues(g, r),
		CatchUps:   catchUps.WithLabelValues(g, r),
		toCache:    upstream.DispatchStageDuration.WithLabelValues(g, r, "storage_to_cache"),
		toWatcher:  upstream.DispatchStageDuration.WithLabelValues(g, r, "cache_to_watcher"),
		total:      upstream.DispatchStageDuration.WithLabelValues(g, r, "total"),
	}
}

// Publish has sample called for each scrape, until Close.
func (c *Cache) Publish(sample func() Sample) { c.unpublish = sources.Add(&source{c.name, sample}) }

// Close removes the cache's own series. It is safe twice.
func (c *Cache) Close() {
	c.unpublish()
	c.release()
}

// Filled records an attempt to fill the cache.
func (c *Cache) Filled(began time.Time, err error) {
	if err != nil {
		upstream.WatchCacheInitializationErrors.WithLabelValues(c.name.Group, c.name.Resource).Inc()
		return
	}
	upstream.WatchCacheInitializations.WithLabelValues(c.name.Group, c.name.Resource).Inc()
	upstream.WatchCacheInitializationDuration.WithLabelValues(c.name.Group, c.name.Resource).Observe(time.Since(began).Seconds())
}

// Rebuilt records why the cache was dropped.
func (c *Cache) Rebuilt(cause string) {
	count(rebuilds, c.name, 1, cause)
}

// CatchUpRefused records the bound that a watch has met.
func (c *Cache) CatchUpRefused(bound string) {
	count(refusals, c.name, 1, bound)
}

// Holds records the cache's revision, and the length of its history.
func (c *Cache) Holds(revision int64, records int) {
	upstream.RecordResourceVersion(c.name, uint64(revision))
	upstream.WatchCacheCapacity.WithLabelValues(c.name.Group, c.name.Resource).Set(float64(records))
}

// Waited records a reader's wait for freshness.
func (c *Cache) Waited(began time.Time) {
	upstream.WatchCacheReadWait.WithLabelValues(c.name.Group, c.name.Resource).Observe(time.Since(began).Seconds())
}

// ConsistentRead records the outcome of one. fallback is "true", "false" or "skipped".
func (c *Cache) ConsistentRead(err error, fallback string) {
	success := "true"
	if err != nil {
		success = "false"
	}
	upstream.ConsistentReadTotal.WithLabelValues(c.name.Group, c.name.Resource, success, fallback).Inc()
}

// Compared records a comparison with the source: "success", "failure" or "error".
func (c *Cache) Compared(status string) {
	upstream.StorageConsistencyCheckTotal.WithLabelValues(c.name.Group, c.name.Resource, status).Inc()
}

// Listed records a list from the cache.
func (c *Cache) Listed(index string, examined, returned int) {
	upstream.RecordListCacheMetrics(c.name, index, examined, returned)
}

// Sharded records the start of a watch of one shard, and returns what records its end.
func (c *Cache) Sharded() (stopped func()) {
	upstream.RecordShardedWatchStarted(c.name)
	return func() { upstream.RecordShardedWatchStopped(c.name) }
}

// Filtered records an event that a watch of one shard was spared.
func (c *Cache) Filtered() { upstream.RecordWatchFilteredEvent(c.name) }

// Applied records a revision's changes, and how long it took from the source into the cache.
func (c *Cache) Applied(changes int, took time.Duration) {
	c.received.Add(float64(changes))
	c.dispatched.Add(float64(changes))
	c.toCache.Observe(took.Seconds())
}

// Delivered records how long a revision took to reach a watcher.
func (c *Cache) Delivered(received, applied time.Time) {
	now := time.Now()
	c.toWatcher.Observe(now.Sub(applied).Seconds())
	c.total.Observe(now.Sub(received).Seconds())
}
