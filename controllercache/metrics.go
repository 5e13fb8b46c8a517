package controllercache

import (
	"maps"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/freshet-io/freshet/informer"
)

// series is the label set of an informer's metrics. Informers with the same labels, as for several namespaces or caches, are
// summed.
type series struct {
	schema.GroupVersionKind
	form string
}

func seriesOf(example runtime.Object, types *runtime.Scheme) series {
	kind, _ := apiutil.GVKForObject(example, types) // controller-runtime makes no informer for an unknown kind.
	switch example.(type) {
	case runtime.Unstructured:
		return series{kind, "unstructured"}
	case *metav1.PartialObjectMetadata:
		return series{kind, "metadata"}
	}
	return series{kind, "typed"}
}

func describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("freshet_informer_"+name, help, []string{"group", "version", "kind", "form"}, nil)
}

var (
	objectsMetric     = describe("objects", "Objects in the informer.")
	packedMetric      = describe("packed_objects", "Objects that the informer holds packed.")
	packedBytesMetric = describe("packed_bytes", "Memory of the packed objects.")
	decodedMetric     = describe("decoded_copies", "Packed objects that the informer also keeps decoded, as they are read often.")
	unpackingsMetric  = describe("unpackings_total", "Objects that the informer has unpacked.")
)

// running is global because controller-runtime's registry is global.
var running = &collector{informers: map[*cacheInformer]struct{}{}, pastUnpackings: map[series]int64{}}

var registerMetrics = sync.OnceValue(func() error { return metrics.Registry.Register(running) })

// collector reports the metrics of the running informers. It is safe for concurrent use.
type collector struct {
	// mu is never held while an informer is read: an index function, under its store's lock, may start another informer.
	mu        sync.Mutex
	informers map[*cacheInformer]struct{}
	// pastUnpackings holds the counts of stopped informers, so that a counter never decreases. A series is deleted when its
	// last informer stops.
	pastUnpackings map[series]int64
}

func (c *collector) add(i *cacheInformer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.informers[i] = struct{}{}
}

func (c *collector) remove(i *cacheInformer) {
	unpackings := informer.StatsOf(i).Unpackings
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.informers, i)
	for other := range c.informers {
		if other.series == i.series {
			c.pastUnpackings[i.series] += unpackings
			return
		}
	}
	delete(c.pastUnpackings, i.series)
}

func (c *collector) sums() map[series]informer.Stats {
	c.mu.Lock()
	informers, past := maps.Clone(c.informers), maps.Clone(c.pastUnpackings)
	c.mu.Unlock()
	sums := map[series]informer.Stats{}
	for s, unpackings := range past {
		sums[s] = informer.Stats{Unpackings: unpackings}
	}
	for i := range informers {
		sum, stats := sums[i.series], informer.StatsOf(i)
		sum.Objects += stats.Objects
		sum.Packed += stats.Packed
		sum.PackedBytes += stats.PackedBytes
		sum.DecodedCopies += stats.DecodedCopies
		sum.Unpackings += stats.Unpackings
		sums[i.series] = sum
	}
	return sums
}

func (c *collector) Describe(to chan<- *prometheus.Desc) {
	for _, metric := range []*prometheus.Desc{objectsMetric, packedMetric, packedBytesMetric, decodedMetric, unpackingsMetric} {
		to <- metric
	}
}

func (c *collector) Collect(to chan<- prometheus.Metric) {
	for s, sum := range c.sums() {
		report := func(metric *prometheus.Desc, kind prometheus.ValueType, value int64) {
			to <- prometheus.MustNewConstMetric(metric, kind, float64(value), s.Group, s.Version, s.Kind, s.form)
		}
		report(objectsMetric, prometheus.GaugeValue, int64(sum.Objects))
		report(packedMetric, prometheus.GaugeValue, int64(sum.Packed))
		report(packedBytesMetric, prometheus.GaugeValue, sum.PackedBytes)
		report(decodedMetric, prometheus.GaugeValue, int64(sum.DecodedCopies))
		report(unpackingsMetric, prometheus.CounterValue, sum.Unpackings)
	}
}
