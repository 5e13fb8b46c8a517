package cache

import (
	"slices"

	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/storage"
)

// Describe reads a snapshot, so it does not hold up the writer. In detail, it looks at every object.
func (c *Cache) Describe(detailed bool) report.Resource {
	s, status := c.Current(), c.Capability()
	r := report.Resource{Capability: status.State.String(), Reason: status.Reason, LastRebuild: c.lastRebuild.Load(), SourceError: c.sourceError()}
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
