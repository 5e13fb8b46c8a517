package metrics

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime/schema"
	upstream "k8s.io/apiserver/pkg/storage/cacher/metrics"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

func counter(name, help string, labels ...string) *metrics.CounterVec {
	return metrics.NewCounterVec(&metrics.CounterOpts{Name: name, Help: help, StabilityLevel: metrics.ALPHA},
		append([]string{"group", "resource"}, labels...))
}

var (
	refused  = counter("freshet_watch_lists_refused_total", "Watch-lists refused because the source cannot answer progress requests.")
	rebuilds = counter("freshet_cache_rebuilds_total", "Times that a cache was dropped and filled anew, by cause.", "cause")
	catchUps = counter("freshet_catch_ups_total", "Reads of the source's history for watches older than the cache's own.")
	refusals = counter("freshet_catch_ups_refused_total", "Watches that got 410 because reading the source's history would cost too much.", "bound")
	failures = counter("freshet_view_source_errors_total", "Failed calls to a view's source.")

	register = sync.OnceFunc(func() {
		upstream.Register()
		legacyregistry.MustRegister(refused, rebuilds, catchUps, refusals, failures)
		legacyregistry.CustomMustRegister(&gauges{})
	})
)

// holders counts the caches and views of each name, which share their series.
//
// Invariant: a name has series only while it has a holder.
var holders = struct {
	sync.Mutex
	count map[schema.GroupResource]int
}{count: map[schema.GroupResource]int{}}

// Hold keeps a name's series until release is called, which is safe twice.
func Hold(name schema.GroupResource) (release func()) {
	register()
	holders.Lock()
	defer holders.Unlock()
	holders.count[name]++
	return sync.OnceFunc(func() {
		holders.Lock()
		defer holders.Unlock()
		holders.count[name]--
		if holders.count[name] > 0 {
			return
		}
		delete(holders.count, name)
		for _, vec := range []*metrics.CounterVec{refused, rebuilds, catchUps, refusals, failures} {
			if vec.IsCreated() {
				vec.DeletePartialMatch(prometheus.Labels{"group": name.Group, "resource": name.Resource})
			}
		}
	})
}

// count adds to a series, unless that would bring it back after its last holder.
// Adding zero makes it exist, so that an alert sees its first increase.
func count(vec *metrics.CounterVec, name schema.GroupResource, delta float64, labels ...string) {
	holders.Lock()
	defer holders.Unlock()
	if holders.count[name] > 0 {
		vec.WithLabelValues(append([]string{name.Group, name.Resource}, labels...)...).Add(delta)
	}
}
