package cache

// This file has the statistics. None of them waits, or holds up the writer.

import (
	"slices"
	"time"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/storage"
)

// Capability tells whether the source can answer progress requests.
func (c *Cache) Capability() feature.Status {
	status, _ := c.Features.RequestWatchProgress()
	return status
}

// Lag is how long the cache has been known to be behind its source, or cut off from it.
func (c *Cache) Lag() time.Duration {
	s, l := c.Current(), &c.lag
	if s.feed == nil {
		return time.Since(s.cutOff)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var lag time.Duration
	if l.lacking > s.furthest().Revision {
		lag = time.Since(l.since)
	}
	for _, since := range []time.Time{l.silentSince, silentSince(s.feed)} {
		if !since.IsZero() {
			lag = max(lag, time.Since(since))
		}
	}
	return lag
}

// Replaced counts the versions that only the history still has.
func (s *Snapshot) Replaced() int64 { return s.epoch.log.Replaced() }

// Describe returns the cache's row in the metrics and in the operator's report. A detailed row costs a look at every object.
func (c *Cache) Describe(detailed bool) report.Resource {
	s := c.Current()
	r := report.Resource{LastRebuild: c.lastRebuild.Load(), SourceError: c.sourceError()}
	r.Gauges = report.Gauges{Lag: c.Lag(), HistoryLimit: c.HistoryBytes, FreeIndexPlaces: maxIndexes}
	if !s.Filled() {
		r.ObjectsRead = c.fillCount.Load()
		return r
	}
	log := s.epoch.log.Stats()
	r.Ready, r.Revision = s.Ready(), s.Revision
	r.CutOff = !s.Live() || c.lag.silent() || !silentSince(s.feed).IsZero()
	r.Objects, r.BadObjects = s.State.Len(), s.State.BadLen()
	r.Watchers, r.Gauges.SlowestBehind, r.Bytes.History = log.Cursors, log.Behind, log.Bytes
	r.Gauges.FreeIndexPlaces -= len(s.State.Indexes()) - len(c.declared)
	for _, x := range s.State.Indexes() {
		r.Bytes.Indexes += x.Heap()
		r.Indexes = append(r.Indexes, report.Index{
			Name: report.Clip(x.String()), Declared: slices.Contains(c.declared, x.Attribute), Uses: x.Uses(), Bytes: x.Heap(),
		})
	}
	if !detailed {
		return r
	}
	r.Bytes.Packed, r.Bytes.Decoded, r.Bytes.Encodings = c.Objects.Usage(s.State.Values)
	r.Bytes.Packed += s.State.Heap()
	for bad := range s.State.Bad(c.Root, "") {
		if len(r.Bad) == report.MaxRows {
			break
		}
		r.Bad = append(r.Bad, monitor.BadObject(bad.Key, bad.Fault.Err))
	}
	return r
}

// sourceError is empty unless the source is known to fail.
func (c *Cache) sourceError() string {
	if monitored, ok := c.Source.(storage.MonitoredSource); ok {
		if err := monitored.Unreachable(); err != nil {
			return report.Clip(err.Error())
		}
	}
	if err := c.fillErr.Load(); err != nil {
		return "its source cannot be read: " + monitor.CauseOf(*err)
	}
	return ""
}
