//go:build kube

package kube

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

const replicas = 2

var workloads = applications.source.GroupVersion().WithResource("workloads")

// joinBench is the example, behind the aggregator of a stock host.
type joinBench struct {
	*cluster
	// apps has 600 Applications with three Workloads each, and few has five. Both are the tenant's clients.
	apps, few dynamic.ResourceInterface
	writes    int
}

// BenchmarkJoins takes its own samples, so run it with -benchtime 1x.
func BenchmarkJoins(b *testing.B) {
	j := &joinBench{cluster: startCluster(b)}
	j.deployApplications(b)
	j.apps, j.few = j.fill(b, "many", manyApplications), j.fill(b, "few", 5)
	j.renewLeases(b, 100*time.Millisecond)
	time.Sleep(10 * time.Second)

	b.Run("HostCPU", j.hostCPU)
	b.Run("ReadAfterWrite", j.readAfterWrite)
	b.Run("Event", j.event)
	b.Run("Proofs", j.proofs)
	b.Run("Informer", j.informer)
}

func (j *joinBench) fill(b *testing.B, namespace string, count int) dynamic.ResourceInterface {
	j.newNamespace(b, namespace)
	j.createAll(b, applications.source, namespace, count, func(i int) *object {
		release := newObject(applications.source, "HelmRelease", fmt.Sprint("app-n", i), map[string]string{tenantLabel: "red"})
		release.Object["spec"] = map[string]any{"chart": "nginx"}
		return release
	})
	j.createAll(b, workloads, namespace, 3*count, func(i int) *object {
		return newObject(workloads, "Workload", fmt.Sprint("w", i), map[string]string{"helm.example.com/release": fmt.Sprint("app-n", i/3)})
	})
	return dynamic.NewForConfigOrDie(j.as("red")).Resource(applications.served).Namespace(namespace)
}

// scale changes a Workload of the application n0, and returns what that must then show.
func (j *joinBench) scale(b *testing.B, namespace string) int64 {
	j.writes++
	patch := fmt.Appendf(nil, `{"status":{"readyReplicas":%d}}`, j.writes)
	_, err := j.Client.Resource(workloads).Namespace(namespace).Patch(b.Context(), "w0", types.MergePatchType, patch, metav1.PatchOptions{})
	require.NoError(b, err)
	return int64(j.writes)
}

// metric sums the host's series that match a pattern.
func (j *joinBench) metric(b *testing.B, pattern string) (sum float64) {
	text, err := j.Raw().Get().AbsPath("/metrics").DoRaw(b.Context())
	require.NoError(b, err)
	for _, match := range regexp.MustCompile(`(?m)^`+pattern+` (\S+)$`).FindAllSubmatch(text, -1) {
		value, err := strconv.ParseFloat(string(match[1]), 64)
		require.NoError(b, err)
		sum += value
	}
	return sum
}

// hostCPU includes the aggregator's own work. What the host uses in as long a time without the requests is taken off.
func (j *joinBench) hostCPU(b *testing.B) {
	cpuOf := func(work func()) float64 {
		before := j.metric(b, "process_cpu_seconds_total")
		work()
		return j.metric(b, "process_cpu_seconds_total") - before
	}
	releases := j.Client.Resource(applications.source).Namespace("many")
	for unit, measured := range map[string]struct {
		count   int
		request func(name string) error
	}{
		"get-ms": {200, func(name string) error { _, err := j.apps.Get(b.Context(), name, metav1.GetOptions{}); return err }},
		"stored-get-ms": {1000, func(name string) error {
			_, err := releases.Get(b.Context(), "app-"+name, metav1.GetOptions{})
			return err
		}},
		"limit1-ms": {20, func(string) error { _, err := j.apps.List(b.Context(), metav1.ListOptions{Limit: 1}); return err }},
	} {
		began := time.Now()
		used := cpuOf(func() {
			for i := range measured.count {
				require.NoError(b, measured.request(fmt.Sprint("n", i%manyApplications)))
			}
		})
		took := time.Since(began)
		b.ReportMetric(1000*(used-cpuOf(func() { time.Sleep(took) }))/float64(measured.count), unit)
	}
}

// reportTimes gives the median and the slowest of some samples, which are taken at random times.
func reportTimes(b *testing.B, name string, sample func() time.Duration) {
	var all []time.Duration
	for range 21 {
		time.Sleep(rand.N(time.Second))
		all = append(all, sample())
	}
	slices.Sort(all)
	b.ReportMetric(float64(all[len(all)/2].Milliseconds()), name+"-median-ms")
	b.ReportMetric(float64(all[len(all)-1].Milliseconds()), name+"-max-ms")
}

func (j *joinBench) readAfterWrite(b *testing.B) {
	first := func(from dynamic.ResourceInterface, limit int64) func() *object {
		return func() *object {
			list, err := from.List(b.Context(), metav1.ListOptions{Limit: limit})
			require.NoError(b, err)
			return &list.Items[0]
		}
	}
	get := func() *object {
		app, err := j.apps.Get(b.Context(), "n0", metav1.GetOptions{})
		require.NoError(b, err)
		return app
	}
	patch := func() *object {
		app, err := j.apps.Patch(b.Context(), "n0", types.MergePatchType, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, j.writes), metav1.PatchOptions{})
		require.NoError(b, err)
		return app
	}
	for _, r := range []struct {
		name, namespace string
		read            func() *object
	}{{"get", "many", get}, {"patch", "many", patch}, {"list5", "few", first(j.few, 0)}, {"list600", "many", first(j.apps, 0)}, {"limit1", "many", first(j.apps, 1)}} {
		reportTimes(b, r.name, func() time.Duration {
			want := j.scale(b, r.namespace)
			j.renewLease(b.Context()) // Otherwise the write's own event would show that its source is complete.
			began := time.Now()
			require.Equal(b, want, readyReplicas(r.read()))
			return time.Since(began)
		})
	}
}

func (j *joinBench) event(b *testing.B) {
	list, err := j.apps.List(b.Context(), metav1.ListOptions{Limit: 1})
	require.NoError(b, err)
	w, err := j.apps.Watch(b.Context(), metav1.ListOptions{ResourceVersion: list.GetResourceVersion()})
	require.NoError(b, err)
	defer w.Stop()
	reportTimes(b, "event", func() time.Duration {
		want, began := j.scale(b, "many"), time.Now()
		require.Equal(b, want, readyReplicas(fixture.Expect(b, w, "MODIFIED many/n0").Object.(*object)))
		return time.Since(began)
	})
}

// proofs counts one replica's lists and watches of a quiet source, with ten changes a second to another source, and with none.
func (j *joinBench) proofs(b *testing.B) {
	const period = 30 * time.Second
	calls := func() float64 {
		time.Sleep(4 * time.Second) // A watch is counted at its end.
		return j.metric(b, `apiserver_request_total\{.*resource="helmreleases".*verb="(?:GET|LIST|WATCH)".*\}`)
	}
	before := calls()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		j.scale(b, "many")
	}
	busy := calls()
	time.Sleep(period)
	b.ReportMetric((busy-before)/replicas, "calls-in-30s-busy")
	b.ReportMetric((calls()-busy)/replicas, "calls-in-30s-idle")
}

func (j *joinBench) informer(b *testing.B) {
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	var lists, watches atomic.Int64
	watching := dynamic.NewForConfigOrDie(shortWatches(j.as("red"), &lists, &watches))
	informer := dynamicinformer.NewFilteredDynamicInformer(watching, applications.served, "many", 0, nil, nil).Informer()
	go informer.RunWithContext(ctx)
	require.True(b, cache.WaitForCacheSync(ctx.Done(), informer.HasSynced))
	for end := time.Now().Add(5 * time.Minute); time.Now().Before(end); time.Sleep(rand.N(10 * time.Second)) {
		want := j.scale(b, "many")
		fixture.Eventually(b, "the informer has the change", func() bool {
			app, _, _ := informer.GetStore().GetByKey("many/n0")
			return readyReplicas(app.(*object)) == want
		})
	}
	b.ReportMetric(float64(lists.Load()), "lists")
	b.ReportMetric(float64(watches.Load()), "watches")
}
