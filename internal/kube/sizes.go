package kube

// apiserver_response_sizes counts the bytes that a client gets. But upstream counts them inside
// every filter, so it would miss a filter's compression. This file lets the filter give the true count.

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	endpointmetrics "k8s.io/apiserver/pkg/endpoints/metrics"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// sizeWait is how long a size waits for a filter. After that it is recorded as upstream counted it.
const sizeWait = time.Second

// The metric is stable, so upstream keeps its description.
var responseSizes = prometheus.NewDesc("apiserver_response_sizes",
	"[STABLE] Response size distribution in bytes for each group, version, verb, resource, subresource, scope and component.",
	[]string{"verb", "group", "version", "resource", "subresource", "scope", "component"}, nil)

// HoldResponseSizes makes the sizes of lists and watches wait for TakeResponseSize.
// It changes upstream's histogram, so it must come before the process serves requests.
var HoldResponseSizes = sync.OnceFunc(func() {
	endpointmetrics.Register()
	upstream := findResponseSizes()
	if upstream == nil {
		return // It is disabled.
	}
	series := upstream.HistogramVec
	upstream.HistogramVec = &prometheus.HistogramVec{MetricVec: prometheus.NewMetricVec(responseSizes, func(labels ...string) prometheus.Metric {
		series.DeleteLabelValues(labels...) // After a reset, a series must start anew.
		histogram := series.WithLabelValues(labels...).(prometheus.Histogram)
		if verb := labels[0]; verb == "LIST" || verb == "WATCH" {
			return holdingHistogram{histogram}
		}
		return histogram
	})}
})

// findResponseSizes uses the registry's error for a duplicate, which is the only way to upstream's histogram.
func findResponseSizes() *metrics.HistogramVec {
	duplicate := prometheus.NewMetricVec(responseSizes, nil)
	err := legacyregistry.Registerer().Register(duplicate)
	if err == nil {
		legacyregistry.Registerer().Unregister(duplicate)
	}
	registered, _ := errors.AsType[prometheus.AlreadyRegisteredError](err)
	upstream, _ := registered.ExistingCollector.(*metrics.HistogramVec)
	return upstream
}

type holdingHistogram struct{ prometheus.Histogram }

// heldSize is a size that upstream has counted a moment ago.
type heldSize struct {
	observe func(size float64)
	timer   *time.Timer
}

// heldSizes is keyed by the count, because upstream passes nothing else of the request.
// Two responses of one size that end in the same moment may swap their series.
var heldSizes = struct {
	sync.Mutex
	byCount map[int64][]*heldSize
}{byCount: map[int64][]*heldSize{}}

func (h holdingHistogram) Observe(size float64) { hold(size, h.Histogram.Observe) }

// ObserveWithExemplar is for a request that is traced.
func (h holdingHistogram) ObserveWithExemplar(size float64, trace prometheus.Labels) {
	hold(size, func(size float64) { h.Histogram.(prometheus.ExemplarObserver).ObserveWithExemplar(size, trace) })
}

func hold(size float64, observe func(float64)) {
	count := int64(size)
	held := &heldSize{observe: observe}
	heldSizes.Lock()
	defer heldSizes.Unlock()
	heldSizes.byCount[count] = append(heldSizes.byCount[count], held)
	held.timer = time.AfterFunc(sizeWait, func() {
		heldSizes.Lock()
		defer heldSizes.Unlock()
		if release(count, held) {
			observe(size)
		}
	})
}

// release reports whether the size was still held. The caller has the lock.
func release(count int64, held *heldSize) bool {
	before := heldSizes.byCount[count]
	left := slices.DeleteFunc(before, func(other *heldSize) bool { return other == held })
	heldSizes.byCount[count] = left
	if len(left) == 0 {
		delete(heldSizes.byCount, count)
	}
	return len(left) < len(before)
}

// TakeResponseSize is for a filter whose handler has just returned, having written count bytes.
// It returns the function that records the size. That does nothing if upstream records none, as for a watch of custom resources.
func TakeResponseSize(count int64) (record func(sent int64)) {
	heldSizes.Lock()
	defer heldSizes.Unlock()
	waiting := heldSizes.byCount[count]
	if len(waiting) == 0 {
		return func(int64) {}
	}
	newest := waiting[len(waiting)-1]
	newest.timer.Stop()
	release(count, newest)
	return func(sent int64) { newest.observe(float64(sent)) }
}
