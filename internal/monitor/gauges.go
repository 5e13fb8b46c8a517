package monitor

import (
	"math"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/component-base/metrics"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/report"
)

// gauge is read from the caches at each scrape.
type gauge struct {
	family
	// combine joins the values of a resource's caches.
	combine func(a, b float64) float64
	value   func(*report.Resource) float64
}

// family is a metric that the collector gives for each resource.
type family struct {
	desc *metrics.Desc
	// disabled reports whether --disabled-metrics names the metric.
	disabled func() bool
}

func desc(name, help string, labels ...string) family {
	// component-base applies --disabled-metrics only to plain metrics, so ask it about a plain metric of the same name.
	disabled := sync.OnceValue(func() bool {
		plain := metrics.NewGauge(&metrics.GaugeOpts{Name: name})
		metrics.NewKubeRegistry().MustRegister(plain)
		return plain.IsHidden()
	})
	return family{metrics.NewDesc(name, help, append([]string{"group", "resource"}, labels...), nil, metrics.ALPHA, ""), disabled}
}

func (f family) send(out chan<- metrics.Metric, kind metrics.ValueType, value float64, name schema.GroupResource, labels ...string) {
	if !f.disabled() {
		out <- metrics.NewLazyConstMetric(f.desc, kind, value, append([]string{name.Group, name.Resource}, labels...)...)
	}
}

func sum(a, b float64) float64 { return a + b }

var capability = desc("freshet_watch_progress_capability", "Caches whose source is in this state as to RequestWatchProgress.", "state")

var cacheGauges = []gauge{
	{desc("freshet_cache_lag_seconds", "How long the cache has been known to be behind its source, or cut off from it."),
		math.Max, func(r *report.Resource) float64 { return r.Gauges.Lag.Seconds() }},
	{desc("freshet_history_bytes", "Memory that the cache's history holds."),
		sum, func(r *report.Resource) float64 { return float64(r.Bytes.History) }},
	{desc("freshet_history_limit_bytes", "The bound on the memory of the cache's history."),
		sum, func(r *report.Resource) float64 { return float64(r.Gauges.HistoryLimit) }},
	{desc("freshet_index_places_free", "Indexes that the cache can still build on demand without dropping one."),
		math.Min, func(r *report.Resource) float64 { return float64(r.Gauges.FreeIndexPlaces) }},
	{desc("freshet_watchers", "Open watches."),
		sum, func(r *report.Resource) float64 { return float64(r.Watchers) }},
	{desc("freshet_watcher_lag_revisions", "Revisions in the history that the slowest watcher has yet to read."),
		math.Max, func(r *report.Resource) float64 { return float64(r.Gauges.SlowestBehind) }},
	{desc("freshet_bad_objects", "Stored values that cannot be read."),
		math.Max, func(r *report.Resource) float64 { return float64(r.BadObjects) }},
	{desc("freshet_indexes", "Indexes that the cache holds."),
		sum, func(r *report.Resource) float64 { return float64(len(r.Indexes)) }},
}

var viewGauges = []gauge{
	{desc("freshet_view_objects", "Objects that the view serves."),
		math.Max, func(r *report.Resource) float64 { return float64(r.Objects) }},
	{desc("freshet_view_age_seconds", "Time since the view was last known to be current with its source."),
		math.Max, func(r *report.Resource) float64 { return r.LagSeconds }},
}

type collector struct{ metrics.BaseStableCollector }

func (*collector) DescribeWithStability(out chan<- *metrics.Desc) {
	out <- capability.desc
	for _, counter := range counterFamilies {
		out <- counter.desc
	}
	for _, g := range append(viewGauges, cacheGauges...) {
		out <- g.desc
	}
}

func (*collector) CollectWithStability(out chan<- metrics.Metric) {
	caches, views := map[schema.GroupResource][]report.Resource{}, map[schema.GroupResource][]report.Resource{}
	for _, one := range describeAll(false) {
		name := one.Gauges.Resource
		caches[name] = append(caches[name], one)
		if one.View {
			views[name] = append(views[name], one)
		}
	}
	for name, counters := range countedResources() {
		counters.collect(out, name)
	}
	collect(out, cacheGauges, caches)
	collect(out, viewGauges, views)
	for name, all := range caches {
		states := map[string]float64{feature.Unknown.String(): 0, feature.Supported.String(): 0, feature.Unsupported.String(): 0}
		for _, one := range all {
			states[one.Capability]++
		}
		for state, count := range states {
			capability.send(out, metrics.GaugeValue, count, name, state)
		}
	}
}

func collect(out chan<- metrics.Metric, gauges []gauge, caches map[schema.GroupResource][]report.Resource) {
	for name, all := range caches {
		for _, g := range gauges {
			value := g.value(&all[0])
			for _, other := range all[1:] {
				value = g.combine(value, g.value(&other))
			}
			g.send(out, metrics.GaugeValue, value, name)
		}
	}
}
