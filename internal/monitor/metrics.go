// Package monitor tells an operator about the caches of a process: as upstream's
// metrics, as those that start with "freshet_", and as a report.
package monitor

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	upstream "k8s.io/apiserver/pkg/storage/cacher/metrics"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/report"
)

func counter(name, help string, labels ...string) *metrics.CounterVec {
	return metrics.NewCounterVec(&metrics.CounterOpts{Name: name, Help: help, StabilityLevel: metrics.ALPHA},
		append([]string{"group", "resource"}, labels...))
}

var (
	refused    = counter("freshet_watch_lists_refused_total", "Watch-lists refused because the source cannot answer progress requests.")
	rebuilds   = counter("freshet_cache_rebuilds_total", "Times that a cache was dropped and filled anew, by cause.", "cause")
	catchUps   = counter("freshet_catch_ups_total", "Reads of the source's history for watches older than the cache's own.")
	refusals   = counter("freshet_catch_ups_refused_total", "Watches that got 410 because reading the source's history would cost too much.", "bound")
	failures   = counter("freshet_view_source_errors_total", "Failed calls to a view's source.")
	unpackable = counter("freshet_unpackable_objects_total", "Objects that stay decoded because of a field that cannot be packed. The log names the field.")

	comparisons = counter("freshet_shadow_comparisons_total", "Gets, lists and events of upstream that the shadow was compared with.", "kind")
	differences = counter("freshet_shadow_differences_total", "Those in which the shadow differed, and its panics.", "kind")
	skipped     = counter("freshet_shadow_skipped_total", "Comparisons that were begun, and could not be made.", "kind")

	counters = []*metrics.CounterVec{refused, rebuilds, catchUps, refusals, failures, unpackable, comparisons, differences, skipped}

	register = sync.OnceFunc(func() {
		upstream.Register()
		for _, vec := range counters {
			legacyregistry.MustRegister(vec)
		}
		legacyregistry.MustRegister(buildInfo)
		buildInfo.WithLabelValues(Version(), runtime.Version()).Set(1)
		legacyregistry.CustomMustRegister(&collector{})
	})
)

// registry has the open recorders. It is process-wide, as the metrics are.
// A custom resource has a recorder for each served version, and those share their series.
var registry struct {
	sync.Mutex
	open []*Recorder
}

// Recorder records for one cache. It is safe for concurrent use.
type Recorder struct {
	Resource schema.GroupResource
	// The counters are resolved once, so that none brings its series back after Close.
	Initial, Terminated, Refused, CatchUps, Unpackable metrics.CounterMetric
	// Rebuilds is by cause, and CatchUpsRefused by bound.
	Rebuilds, CatchUpsRefused map[string]metrics.CounterMetric
	// These three are by kind, and nil unless the cache is a shadow.
	Comparisons, Differences, Skipped map[string]metrics.CounterMetric
	received, dispatched, failures    metrics.CounterMetric
	// A histogram takes 2 KB, so it is made only for a resource that has events.
	toCache, toWatcher, total func() metrics.ObserverMetric

	// sourceAge is nil unless the cache is a view's.
	sourceAge   func() time.Duration
	lastFailure atomic.Pointer[failure]
	// describe is nil until Publish. The registry's lock guards it.
	describe func(detailed bool) report.Resource
}

// failure is a failed call to a view's source.
type failure struct {
	time  time.Time
	cause string
}

// series makes one for each value of a last label. Each exists from the start, so that an alert sees its first increase.
func series(vec *metrics.CounterVec, name schema.GroupResource, values ...string) map[string]metrics.CounterMetric {
	all := map[string]metrics.CounterMetric{}
	for _, value := range values {
		all[value] = vec.WithLabelValues(name.Group, name.Resource, value)
	}
	return all
}

// Open returns a cache's recorder. The caller must Close it.
func Open(name schema.GroupResource) *Recorder {
	register()
	registry.Lock()
	defer registry.Unlock()
	stage := func(stage string) func() metrics.ObserverMetric {
		return sync.OnceValue(func() metrics.ObserverMetric {
			return upstream.DispatchStageDuration.WithLabelValues(name.Group, name.Resource, stage)
		})
	}
	r := &Recorder{
		Resource:        name,
		received:        upstream.EventsReceivedCounter.WithLabelValues(name.Group, name.Resource),
		dispatched:      upstream.EventsCounter.WithLabelValues(name.Group, name.Resource),
		Initial:         upstream.InitCounter.WithLabelValues(name.Group, name.Resource),
		Terminated:      upstream.TerminatedWatchersCounter.WithLabelValues(name.Group, name.Resource),
		Refused:         refused.WithLabelValues(name.Group, name.Resource),
		CatchUps:        catchUps.WithLabelValues(name.Group, name.Resource),
		Unpackable:      unpackable.WithLabelValues(name.Group, name.Resource),
		Rebuilds:        series(rebuilds, name, "restore", "mismatch", "order", "compacted"),
		CatchUpsRefused: series(refusals, name, "distance", "bytes", "time", "slow"),
		toCache:         stage("storage_to_cache"),
		toWatcher:       stage("cache_to_watcher"),
		total:           stage("total"),
	}
	registry.open = append(registry.open, r)
	return r
}

// OpenView is Open for a view. sourceAge tells how old its source's state may be.
func OpenView(name schema.GroupResource, sourceAge func() time.Duration) *Recorder {
	r := Open(name)
	r.sourceAge = sourceAge
	r.failures = failures.WithLabelValues(name.Group, name.Resource)
	return r
}

// OpenShadow is Open for a shadow. That leaves upstream's metrics of a watch cache to upstream's cache.
func OpenShadow(name schema.GroupResource) *Recorder {
	r := Open(name)
	r.Comparisons = series(comparisons, name, "get", "list", "event")
	r.Differences = series(differences, name, "get", "list", "event", "panic")
	r.Skipped = series(skipped, name, "get", "list", "event")
	return r
}

func (r *Recorder) isShadow() bool { return r.Comparisons != nil }

// Publish has describe called for each scrape and, in detail, for each report.
func (r *Recorder) Publish(describe func(detailed bool) report.Resource) {
	registry.Lock()
	defer registry.Unlock()
	r.describe = describe
}

// Close removes Freshet's series of the resource, unless another recorder shares them. It is safe twice.
func (r *Recorder) Close() {
	registry.Lock()
	defer registry.Unlock()
	registry.open = slices.DeleteFunc(registry.open, func(other *Recorder) bool { return other == r })
	if slices.ContainsFunc(registry.open, func(other *Recorder) bool { return other.Resource == r.Resource }) {
		return
	}
	for _, vec := range counters {
		if vec.IsCreated() {
			vec.DeletePartialMatch(prometheus.Labels{"group": r.Resource.Group, "resource": r.Resource.Resource})
		}
	}
}

// describeAll asks each published cache. One that is closed meanwhile may still be asked.
func describeAll(detailed bool) []report.Resource {
	registry.Lock()
	published := map[*Recorder]func(bool) report.Resource{}
	for _, r := range registry.open {
		if r.describe != nil {
			published[r] = r.describe
		}
	}
	registry.Unlock()
	all := []report.Resource{}
	for r, describe := range published {
		one := describe(detailed)
		one.Name, one.Gauges.Resource, one.LagSeconds = r.Resource.String(), r.Resource, one.Gauges.Lag.Seconds()
		if r.sourceAge != nil {
			r.describeView(&one)
		}
		all = append(all, one)
	}
	return all
}

func (r *Recorder) describeView(view *report.Resource) {
	age := r.sourceAge()
	view.View, view.LagSeconds = true, max(view.LagSeconds, age.Seconds())
	// A failure is over once the view has been current since.
	if last := r.lastFailure.Load(); last != nil && time.Since(last.time).Seconds() <= view.LagSeconds {
		view.SourceError = "its source cannot be read: " + last.cause
	}
}

// SourceFailed logs and counts a failed call to a view's source.
func (r *Recorder) SourceFailed(err error) {
	r.failures.Inc()
	r.lastFailure.Store(&failure{time.Now(), CauseOf(err)})
	klog.ErrorS(err, "Reading a view's source failed", "resource", r.Resource)
}
