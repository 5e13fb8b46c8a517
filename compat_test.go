package freshet_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
	"github.com/freshet-io/freshet/view"
)

// metricShape is what a query needs to know of a metric, besides its name.
type metricShape struct {
	kind   string
	labels []string
}

// releasedMetrics is what users' dashboards may rely on. A release adds to it, and removes nothing.
var releasedMetrics = map[string]metricShape{
	"freshet_bad_objects":               {"GAUGE", []string{"group", "resource"}},
	"freshet_build_info":                {"GAUGE", []string{"version", "go_version"}},
	"freshet_shadow_comparisons_total":  {"COUNTER", []string{"group", "resource", "kind"}},
	"freshet_shadow_differences_total":  {"COUNTER", []string{"group", "resource", "kind"}},
	"freshet_shadow_skipped_total":      {"COUNTER", []string{"group", "resource", "kind"}},
	"freshet_cache_lag_seconds":         {"GAUGE", []string{"group", "resource"}},
	"freshet_cache_rebuilds_total":      {"COUNTER", []string{"group", "resource", "cause"}},
	"freshet_catch_ups_total":           {"COUNTER", []string{"group", "resource"}},
	"freshet_catch_ups_refused_total":   {"COUNTER", []string{"group", "resource", "bound"}},
	"freshet_history_limit_bytes":       {"GAUGE", []string{"group", "resource"}},
	"freshet_index_places_free":         {"GAUGE", []string{"group", "resource"}},
	"freshet_view_objects":              {"GAUGE", []string{"group", "resource"}},
	"freshet_view_age_seconds":          {"GAUGE", []string{"group", "resource"}},
	"freshet_history_bytes":             {"GAUGE", []string{"group", "resource"}},
	"freshet_indexes":                   {"GAUGE", []string{"group", "resource"}},
	"freshet_view_source_errors_total":  {"COUNTER", []string{"group", "resource"}},
	"freshet_watch_lists_refused_total": {"COUNTER", []string{"group", "resource"}},
	"freshet_watch_progress_capability": {"GAUGE", []string{"group", "resource", "state"}},
	"freshet_watcher_lag_revisions":     {"GAUGE", []string{"group", "resource"}},
	"freshet_watchers":                  {"GAUGE", []string{"group", "resource"}},
}

func TestReleasedMetrics(t *testing.T) {
	startCacheThatMustRebuild(t)
	startViewWhoseSourceFails(t)
	defer monitor.OpenShadow(schema.GroupResource{Resource: fixture.Unique(t)}).Close()

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		scraped := scrape(t)
		for name, want := range releasedMetrics {
			got, found := scraped[name]
			if !assert.True(t, found, "%s is gone", name) {
				continue
			}
			assert.Equal(t, want.kind, got.kind, "the type of %s", name)
			assert.Subset(t, got.labels, want.labels, "the labels of %s", name)
		}
	}, fixture.Timeout, 20*time.Millisecond)
}

// releasedServerFlags has the type and the default of each flag that Options adds. A release adds to it, and changes nothing.
var releasedServerFlags = map[string][2]string{
	"freshet-mode":               {"string", "on"},
	"freshet-resource-modes":     {"stringSlice", "[]"},
	"freshet-history-bytes":      {"quantity", "128Mi"},
	"freshet-memory-bytes":       {"quantity", "0"},
	"freshet-catch-up-revisions": {"int64", "10000"},
	"freshet-decoded-objects":    {"stringSlice", "[]"},
	"freshet-private-objects":    {"stringSlice", "[]"},
	"freshet-response-filter":    {"bool", "true"},
}

func TestReleasedServerFlags(t *testing.T) {
	var flags pflag.FlagSet
	freshet.NewOptions().AddFlags(&flags)
	for name, want := range releasedServerFlags {
		got := flags.Lookup(name)
		require.NotNil(t, got, "--%s is gone", name)
		require.Equal(t, want, [2]string{got.Value.Type(), got.DefValue}, name)
	}
}

// startCacheThatMustRebuild fills a cache, and then replaces its etcd with an empty one.
func startCacheThatMustRebuild(t *testing.T) {
	empty := fixture.Etcd(t, 0)
	proxy := fixture.NewProxy(t, fixture.Etcd(t, 0))
	config := fixture.Config(proxy.URL)
	config.GroupResource.Resource = fixture.Unique(t)
	store, _ := kube137.Decorate(t, freshet.Decorator(), config)
	written := fixture.Put(t, store, "ns/a", "")
	// This list waits until the cache is ahead of the empty etcd.
	fixture.List(t, store, fixture.At(written, ""))

	proxy.Cut()
	proxy.Aim(empty)
	proxy.Mend()
}

func startViewWhoseSourceFails(t *testing.T) {
	fail := func(context.Context) ([]*example.Pod, error) { return nil, errors.New("the source is down") }
	v, err := view.New(view.Config[*example.Pod]{
		Source:   view.FromPoll(view.Poll[*example.Pod]{List: fail}),
		Resource: schema.GroupResource{Resource: fixture.Unique(t)},
		New:      fixture.NewPod,
		NewList:  fixture.NewPodList,
	})
	require.NoError(t, err)
	t.Cleanup(v.Destroy)
}

// scrape returns the shape of each metric that an apiserver would serve now.
func scrape(t require.TestingT) map[string]metricShape {
	families, err := legacyregistry.DefaultGatherer.Gather()
	require.NoError(t, err)
	shapes := map[string]metricShape{}
	for _, family := range families {
		shape := metricShape{kind: family.GetType().String()}
		for _, label := range family.GetMetric()[0].GetLabel() {
			shape.labels = append(shape.labels, label.GetName())
		}
		shapes[family.GetName()] = shape
	}
	return shapes
}
