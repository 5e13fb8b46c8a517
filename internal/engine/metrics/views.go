package metrics

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/component-base/metrics"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/group"
)

// ViewSample is a view at the moment of a scrape.
type ViewSample struct {
	Objects int
	// Age is the time since its source was last known to be current.
	Age time.Duration
}

type viewSource struct {
	name   schema.GroupResource
	sample func() ViewSample
}

var (
	views group.Set[*viewSource]

	viewObjects = gauge("freshet_view_objects", "Objects that the view serves.")
	viewAge     = gauge("freshet_view_age_seconds", "Time since the view was last known to be current with its source.")
)

// PublishView has sample called for each scrape, until remove is called.
func PublishView(name schema.GroupResource, sample func() ViewSample) (remove func()) {
	return views.Add(&viewSource{name, sample})
}

// HoldView keeps a view's counter of errors until release is called.
func HoldView(name schema.GroupResource) (release func()) {
	release = Hold(name)
	count(failures, name, 0)
	return release
}

// SourceFailed logs and counts a failed call to a view's source.
func SourceFailed(name schema.GroupResource, err error) {
	count(failures, name, 1)
	klog.ErrorS(err, "Reading a view's source failed", "resource", name)
}

// collectViews combines the views of one name, which are versions of one resource.
func collectViews(out chan<- metrics.Metric) {
	all := map[schema.GroupResource]ViewSample{}
	views.Range(func(v *viewSource) {
		one, others := v.sample(), all[v.name]
		all[v.name] = ViewSample{max(one.Objects, others.Objects), max(one.Age, others.Age)}
	})
	for name, s := range all {
		out <- metrics.NewLazyConstMetric(viewObjects, metrics.GaugeValue, float64(s.Objects), name.Group, name.Resource)
		out <- metrics.NewLazyConstMetric(viewAge, metrics.GaugeValue, s.Age.Seconds(), name.Group, name.Resource)
	}
}
