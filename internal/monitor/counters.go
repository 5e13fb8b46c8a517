package monitor

// This file has Freshet's own counters. Each series exists from the start, so that an alert sees its first
// increase. The counters are plain numbers, because a Prometheus counter takes about 500 bytes for each series.

import (
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/component-base/metrics"
)

// Counter is safe for concurrent use.
type Counter struct{ count atomic.Int64 }

// Inc adds one.
func (c *Counter) Inc() { c.count.Add(1) }

// Add adds n.
func (c *Counter) Add(n int64) { c.count.Add(n) }

// Load returns the count.
func (c *Counter) Load() int64 { return c.count.Load() }

// Labelled has a counter for each value of a label.
type Labelled struct {
	values   []string
	counters []Counter
}

func labelled(values []string) Labelled { return Labelled{values, make([]Counter, len(values))} }

// Inc adds one to a value's counter.
func (l Labelled) Inc(value string) { l.Add(value, 1) }

// Add ignores a value that the label does not have.
func (l Labelled) Add(value string, n int64) {
	for i := range l.values {
		if l.values[i] == value {
			l.counters[i].Add(n)
		}
	}
}

var (
	rebuildCauses   = []string{"restore", "mismatch", "order", "compacted"}
	catchUpBounds   = []string{"distance", "bytes", "time", "slow"}
	comparisonKinds = []string{"contents", "get", "list", "event"}
	differenceKinds = []string{"contents", "get", "list", "event", "panic"}
)

// Counters has the counters of one resource.
type Counters struct {
	Refused, CatchUps, Unpackable Counter
	// These two count what the response filter sends.
	ListBytes, WatchBytes Counter
	// Rebuilds is labelled by cause, and CatchUpsRefused by the bound that was exceeded.
	Rebuilds, CatchUpsRefused Labelled
	// These three are labelled by kind, and are shown only for a shadow.
	Comparisons, Differences, Skipped Labelled
	// failures is shown only for a view.
	failures Counter
}

func newCounters() *Counters {
	return &Counters{
		Rebuilds: labelled(rebuildCauses), CatchUpsRefused: labelled(catchUpBounds),
		Comparisons: labelled(comparisonKinds), Differences: labelled(differenceKinds), Skipped: labelled(comparisonKinds),
	}
}

var (
	refused    = desc("freshet_watch_lists_refused_total", "Watch-lists refused because the source cannot answer progress requests.")
	rebuilds   = desc("freshet_cache_rebuilds_total", "Times that a cache was dropped and filled anew, by cause.", "cause")
	catchUps   = desc("freshet_catch_ups_total", "Reads of the source's history for watches older than the cache's own.")
	refusals   = desc("freshet_catch_ups_refused_total", "Watches that got 410 because reading the source's history would cost too much.", "bound")
	failures   = desc("freshet_view_source_errors_total", "Failed calls to a view's source.")
	sent       = desc("freshet_response_bytes_total", "Bytes of lists and watches that the response filter has sent, after compression.", "verb")
	unpackable = desc("freshet_unpackable_objects_total", "Objects that stay decoded because of a field that cannot be packed. The log names the field.")

	comparisons = desc("freshet_shadow_comparisons_total", "Objects, gets, lists and events of upstream that the shadow was compared with.", "kind")
	differences = desc("freshet_shadow_differences_total", "Comparisons in which the shadow differed from upstream, and panics of the shadow.", "kind")
	skipped     = desc("freshet_shadow_skipped_total", "Comparisons that could not be made.", "kind")

	counterFamilies = []family{refused, rebuilds, catchUps, refusals, failures, sent, unpackable, comparisons, differences, skipped}
)

// counted is a resource's counters, and whether the resource has a view or a shadow.
type counted struct {
	*Counters
	view, shadow bool
}

func countedResources() map[schema.GroupResource]counted {
	registry.Lock()
	defer registry.Unlock()
	all := map[schema.GroupResource]counted{}
	for _, f := range registry.findings {
		all[f.row.Gauges.Resource] = counted{Counters: f.counters, shadow: true}
	}
	for _, r := range registry.open {
		others := all[r.Resource]
		all[r.Resource] = counted{r.Counters, others.view || r.sourceAge != nil, others.shadow || r.shadow}
	}
	return all
}

func (c counted) collect(out chan<- metrics.Metric, name schema.GroupResource) {
	one := func(f family, counter *Counter, label ...string) {
		f.send(out, metrics.CounterValue, float64(counter.Load()), name, label...)
	}
	each := func(f family, l Labelled) {
		for i, value := range l.values {
			one(f, &l.counters[i], value)
		}
	}
	one(refused, &c.Refused)
	one(catchUps, &c.CatchUps)
	one(sent, &c.ListBytes, "list")
	one(sent, &c.WatchBytes, "watch")
	one(unpackable, &c.Unpackable)
	each(rebuilds, c.Rebuilds)
	each(refusals, c.CatchUpsRefused)
	if c.view {
		one(failures, &c.failures)
	}
	if c.shadow {
		each(comparisons, c.Comparisons)
		each(differences, c.Differences)
		each(skipped, c.Skipped)
	}
}
