// Package monitor tells an operator about the caches of a process, in three ways: upstream's
// metrics of a watch cache, the metrics that start with "freshet_", and a report.
package monitor

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	upstream "k8s.io/apiserver/pkg/storage/cacher/metrics"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/report"
)

var register = sync.OnceFunc(func() {
	upstream.Register()
	legacyregistry.MustRegister(buildInfo)
	buildInfo.WithLabelValues(Version(), runtime.Version()).Set(1)
	legacyregistry.CustomMustRegister(&collector{})
})

// registry has the open recorders. Like the metrics, it is process-wide.
// A custom resource has a recorder for each served version, and these recorders share their series.
var registry struct {
	sync.Mutex
	open     []*Recorder
	findings []finding
}

// Recorder records the metrics of one cache. It is safe for concurrent use.
type Recorder struct {
	Resource schema.GroupResource
	*Counters
	// These are upstream's metrics.
	Initial, Terminated, received, dispatched metrics.CounterMetric
	// A histogram takes 2 KB, so it is made only for a resource that has events.
	toCache, toWatcher, total func() metrics.ObserverMetric

	shadow bool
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

// Open returns a cache's recorder. The caller must Close it.
func Open(name schema.GroupResource) *Recorder { return open(&Recorder{Resource: name}) }

// OpenView is Open for a view. sourceAge tells how old its source's state may be.
func OpenView(name schema.GroupResource, sourceAge func() time.Duration) *Recorder {
	return open(&Recorder{Resource: name, sourceAge: sourceAge})
}

// OpenShadow is Open for a shadow. The recorder leaves upstream's metrics alone, because upstream's cache still records them.
func OpenShadow(name schema.GroupResource) *Recorder {
	return open(&Recorder{Resource: name, shadow: true})
}

func open(r *Recorder) *Recorder {
	register()
	name := r.Resource
	stage := func(stage string) func() metrics.ObserverMetric {
		return sync.OnceValue(func() metrics.ObserverMetric {
			return upstream.DispatchStageDuration.WithLabelValues(name.Group, name.Resource, stage)
		})
	}
	r.toCache, r.toWatcher, r.total = stage("storage_to_cache"), stage("cache_to_watcher"), stage("total")
	r.received = upstream.EventsReceivedCounter.WithLabelValues(name.Group, name.Resource)
	r.dispatched = upstream.EventsCounter.WithLabelValues(name.Group, name.Resource)
	r.Initial = upstream.InitCounter.WithLabelValues(name.Group, name.Resource)
	r.Terminated = upstream.TerminatedWatchersCounter.WithLabelValues(name.Group, name.Resource)

	registry.Lock()
	defer registry.Unlock()
	r.Counters = newCounters()
	for _, other := range registry.open {
		if other.Resource == name {
			r.Counters = other.Counters
		}
	}
	for _, f := range registry.findings {
		if f.row.Gauges.Resource == name {
			r.Counters = f.counters
		}
	}
	registry.open = append(registry.open, r)
	return r
}

// Publish sets the function that describes the cache. A scrape calls it without detail, and a report with detail.
func (r *Recorder) Publish(describe func(detailed bool) report.Resource) {
	registry.Lock()
	defer registry.Unlock()
	r.describe = describe
}

// Close removes Freshet's series of the resource, unless another recorder shares them or a shadow has found a difference.
// It is safe to call twice.
func (r *Recorder) Close() {
	registry.Lock()
	defer registry.Unlock()
	at := slices.Index(registry.open, r)
	if at < 0 {
		return
	}
	registry.open = slices.Delete(registry.open, at, at+1)
	if r.shadow && r.describe != nil {
		keepFinding(r, r.describe(false))
	}
}

// describeAll describes each published cache, including one that closes meanwhile.
// The detailed form, for a report, also has the findings of closed shadows.
func describeAll(detailed bool) []report.Resource {
	registry.Lock()
	findings := slices.Clone(registry.findings)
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
	if detailed {
		return addFindings(all, findings)
	}
	return all
}

func (r *Recorder) describeView(view *report.Resource) {
	age := r.sourceAge()
	view.View, view.LagSeconds = true, max(view.LagSeconds, age.Seconds())
	// Show a failure only until the view has been current again.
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
