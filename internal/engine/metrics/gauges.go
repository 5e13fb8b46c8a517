package metrics

import (
	"math"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/component-base/metrics"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/group"
)

// Sample is a cache at the moment of a scrape.
type Sample struct {
	Capability                            feature.State
	Lag                                   time.Duration
	FreeIndexPlaces                       int
	HistoryBytes, HistoryLimit            int64
	Watchers, Behind, BadObjects, Indexes int
}

type source struct {
	name   schema.GroupResource
	sample func() Sample
}

var sources group.Set[*source]

func gauge(name, help string, labels ...string) *metrics.Desc {
	return metrics.NewDesc(name, help, append([]string{"group", "resource"}, labels...), nil, metrics.ALPHA, "")
}

var (
	capability   = gauge("freshet_watch_progress_capability", "Caches whose source is in this state as to RequestWatchProgress.", "state")
	lag          = gauge("freshet_cache_lag_seconds", "How long the cache has been known to be behind its source, or cut off from it.")
	historyBytes = gauge("freshet_history_bytes", "Memory that the cache's history holds.")
	historyLimit = gauge("freshet_history_limit_bytes", "The bound on that.")
	freePlaces   = gauge("freshet_index_places_free", "Indexes that the cache can still build on demand without dropping one.")
	watchers     = gauge("freshet_watchers", "Open watches.")
	behind       = gauge("freshet_watcher_lag_revisions", "Revisions in the history that the slowest watcher has yet to read.")
	badObjects   = gauge("freshet_bad_objects", "Stored values that cannot be read.")
	indexes      = gauge("freshet_indexes", "Indexes that the cache holds.")
)

// gauges samples the caches for each scrape. A custom resource has one cache
// for each served version, all under the same labels, so it combines those.
type gauges struct{ metrics.BaseStableCollector }

func (*gauges) DescribeWithStability(out chan<- *metrics.Desc) {
	for _, desc := range []*metrics.Desc{capability, lag, historyBytes, historyLimit, freePlaces, watchers, behind, badObjects, indexes, viewObjects, viewAge} {
		out <- desc
	}
}

func (*gauges) CollectWithStability(out chan<- metrics.Metric) {
	collectViews(out)
	samples := map[schema.GroupResource][]Sample{}
	sources.Range(func(s *source) { samples[s.name] = append(samples[s.name], s.sample()) })
	for name, caches := range samples {
		emit := func(desc *metrics.Desc, value float64, labels ...string) {
			out <- metrics.NewLazyConstMetric(desc, metrics.GaugeValue, value, append([]string{name.Group, name.Resource}, labels...)...)
		}
		all := Sample{FreeIndexPlaces: math.MaxInt}
		states := map[feature.State]int{feature.Unknown: 0, feature.Supported: 0, feature.Unsupported: 0}
		for _, s := range caches {
			states[s.Capability]++
			all.Lag = max(all.Lag, s.Lag)
			all.Behind = max(all.Behind, s.Behind)
			all.BadObjects = max(all.BadObjects, s.BadObjects)
			all.HistoryBytes += s.HistoryBytes
			all.HistoryLimit += s.HistoryLimit
			all.FreeIndexPlaces = min(all.FreeIndexPlaces, s.FreeIndexPlaces)
			all.Watchers += s.Watchers
			all.Indexes += s.Indexes
		}
		for state, count := range states {
			emit(capability, float64(count), state.String())
		}
		emit(lag, all.Lag.Seconds())
		emit(historyBytes, float64(all.HistoryBytes))
		emit(historyLimit, float64(all.HistoryLimit))
		emit(freePlaces, float64(all.FreeIndexPlaces))
		emit(watchers, float64(all.Watchers))
		emit(behind, float64(all.Behind))
		emit(badObjects, float64(all.BadObjects))
		emit(indexes, float64(all.Indexes))
	}
}
