package shadow

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/kube"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
	"github.com/freshet-io/freshet/storage"
)

func TestMain(m *testing.M) {
	fixture.Quiet()
	m.Run()
}

// faulty is a real etcd store, with faults that only a bug could cause.
type faulty struct {
	*fixture.Tap
	// fill has the fill see other items in place of one.
	fill   func(storage.Item) []storage.Item
	panics atomic.Bool
}

func (f *faulty) Snapshot(ctx context.Context, r storage.Range, revision int64, visit func(storage.Item) error) (int64, error) {
	return f.Tap.Snapshot(ctx, r, revision, func(item storage.Item) error {
		for _, seen := range f.fill(item) {
			if err := visit(seen); err != nil {
				return err
			}
		}
		return nil
	})
}

func (f *faulty) Follow(ctx context.Context, r storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	feed, err := f.Tap.Follow(ctx, r, opts)
	return panicking{feed, &f.panics}, err
}

type panicking struct {
	storage.Feed
	now *atomic.Bool
}

func (p panicking) Revisions() <-chan []storage.Revision {
	if p.now.Load() {
		panic("confidential")
	}
	return p.Feed.Revisions()
}

// trial is a shadow beside upstream's real cache.
type trial struct {
	*Shadow
	t      *testing.T
	source *faulty
	etcd   string
	name   string
}

var abc = []string{"ns/a", "ns/b", "ns/c"}

// start writes abc first, and has the fill leave a key out.
func start(t *testing.T, omitted string) *trial {
	return startWith(t, setup{ids: abc, faultAt: omitted, fault: func(storage.Item) []storage.Item { return nil }})
}

type setup struct {
	// ids are written first.
	ids []string
	// fault says what the fill sees in place of the item at a key.
	faultAt string
	fault   func(storage.Item) []storage.Item
	// transformer is given to upstream alone.
	transformer value.Transformer
}

// startWith waits for the first pass.
func startWith(t *testing.T, with setup) *trial {
	etcd := fixture.Etcd(t, 0)
	config := fixture.Config(etcd)
	config.GroupResource.Resource = fixture.Unique(t)
	theirs := *config
	theirs.Transformer = with.transformer
	upstream, _ := kube137.Decorate(t, registry.StorageWithCacher(), &theirs)
	// Upstream's cache never stops if its queue of events is full. That is empty once a watcher has got a later one.
	t.Cleanup(func() {
		fixture.Eventually(t, "upstream has caught up", func() bool {
			w, err := upstream.Watch(context.Background(), "/pods", fixture.At(fixture.Put(t, upstream, "ns/end", "step=first"), ""))
			require.NoError(t, err)
			defer w.Stop()
			fixture.Put(t, upstream, "ns/end", "step=second")
			return fixture.Next(t, w).Type == watch.Modified
		})
	})
	for _, id := range with.ids {
		fixture.Put(t, upstream, id, "word=confidential")
	}
	tr := &trial{t: t, etcd: etcd, name: config.GroupResource.Resource}
	tr.open(upstream, func(item storage.Item) []storage.Item {
		if item.Key == with.faultAt {
			return with.fault(item)
		}
		return []storage.Item{item}
	})
	return tr
}

func (tr *trial) open(upstream apistorage.Interface, fill func(storage.Item) []storage.Item) {
	config := fixture.Config(tr.etcd)
	config.GroupResource.Resource = tr.name
	store := fixture.Store(tr.t, config)
	tr.source = &faulty{Tap: &fixture.Tap{Backend: store}, fill: fill}
	gates := kube.ReadGates()
	gates.PeriodicCheck = false // The cache would find the faults out by itself.
	tr.Shadow = New(upstream, cache.Config{
		Source: tr.source, Features: store.Features(), ResourcePrefix: "/pods", GetAttrs: fixture.Attrs, Metrics: monitor.OpenShadow(config.GroupResource), Gates: gates,
	}, Resource{New: fixture.NewPod, NewList: fixture.NewPodList, Key: fixture.Key})
	tr.t.Cleanup(tr.Close)
	fixture.Eventually(tr.t, "the contents and the streams are compared", func() bool { return tr.proof.passed.Load() != nil && tr.found().Following })
}

func (tr *trial) found() *report.Shadow { return tr.describe(true).Shadow }

func (tr *trial) get(id string) error {
	return tr.Get(tr.t.Context(), "/pods/"+id, apistorage.GetOptions{}, fixture.NewPod())
}

// expect makes one request, and demands one more difference.
func (tr *trial) expect(want report.Difference, request func()) {
	tr.t.Helper()
	counted := func() float64 {
		return fixture.Metric(tr.t, "freshet_shadow_differences_total", "resource="+tr.name, "kind="+want.Kind)
	}
	before := counted()
	request()
	fixture.Eventually(tr.t, fmt.Sprint("it is reported: ", want), func() bool { return counted() > before })
	last := tr.found().Last
	require.Equal(tr.t, want, report.Difference{Kind: last.Kind, Key: last.Key, What: last.What, Field: last.Field})
	require.Equal(tr.t, before+1, counted())
}

func (tr *trial) list(selector string) func() {
	return func() { fixture.List(tr.t, tr, fixture.At("", selector)) }
}

// alter has the feed show each change as edit leaves it. It drops the change if edit returns false.
func (tr *trial) alter(edit func(*storage.Change) bool) {
	tr.source.Alter(func(revision storage.Revision) []storage.Revision {
		if len(revision.Changes) > 0 && !edit(&revision.Changes[0]) {
			return nil
		}
		return []storage.Revision{revision}
	})
}

const repeats = 5

func TestALostEventIsReported(t *testing.T) {
	t.Parallel()
	tr := start(t, "")
	tr.alter(func(*storage.Change) bool { return false })
	for i := range repeats {
		tr.expect(report.Difference{Kind: "event", Key: "/pods/ns/a", What: missing}, func() { fixture.Put(t, tr, "ns/a", fmt.Sprint("v=", i)) })
		tr.expect(report.Difference{Kind: "get", Key: "/pods/ns/a", What: otherVersion}, func() { require.NoError(t, tr.get("ns/a")) })
		tr.expect(report.Difference{Kind: "list", Key: "/pods/ns/a", What: otherVersion}, tr.list(""))
	}
}

func TestALostDeletionIsReported(t *testing.T) {
	t.Parallel()
	tr := start(t, "")
	tr.alter(func(*storage.Change) bool { return false })
	tr.expect(report.Difference{Kind: "event", Key: "/pods/ns/b", What: missing}, func() { fixture.Delete(t, tr, "ns/b") })
	for range repeats {
		tr.expect(report.Difference{Kind: "get", Key: "/pods/ns/b", What: extra}, func() { require.True(t, apistorage.IsNotFound(tr.get("ns/b"))) })
		tr.expect(report.Difference{Kind: "list", Key: "/pods/ns/b", What: extra}, tr.list(""))
	}
}

func TestAnInventedEventIsReported(t *testing.T) {
	t.Parallel()
	tr := start(t, "")
	tr.source.Alter(func(revision storage.Revision) []storage.Revision {
		if len(revision.Changes) == 0 {
			return nil // After a report of progress, the cache would refuse the invented event by itself.
		}
		return []storage.Revision{{Number: revision.Number - 1, Changes: []storage.Change{{Key: "/pods/ns/c"}}}, revision}
	})
	fixture.Touch(t, fixture.Client(t, tr.etcd))
	tr.expect(report.Difference{Kind: "event", Key: "/pods/ns/c", What: extra}, func() { fixture.Put(t, tr, "ns/a", "v=1") })
}

func TestAChangedFieldIsReportedWithoutItsContent(t *testing.T) {
	var log fixture.Log
	log.Capture(t)
	tr := start(t, "")
	tr.alter(func(change *storage.Change) bool {
		change.Item.Object.(*example.Pod).Spec.Hostname = "confidential"
		return true
	})
	for i := range repeats {
		for kind, request := range []func(){
			func() { fixture.Put(t, tr, "ns/a", fmt.Sprint("word=confidential", i)) },
			func() { require.NoError(t, tr.get("ns/a")) },
			tr.list("word"),
		} {
			tr.expect(report.Difference{Kind: []string{"event", "get", "list"}[kind], Key: "/pods/ns/a", What: otherField, Field: "Spec.Hostname"}, request)
		}
	}
	require.Regexp(t, `The shadow differs from upstream.*"/pods/ns/a".*"Spec.Hostname"`, log.String())
	require.NotContains(t, log.String()+fmt.Sprint(*tr.found().Last), "confidential")
}

func TestAMissingItemIsReported(t *testing.T) {
	t.Parallel()
	tr := start(t, "/pods/ns/b")
	for range repeats {
		tr.expect(report.Difference{Kind: "list", Key: "/pods/ns/b", What: missing}, tr.list("word=confidential"))
		tr.expect(report.Difference{Kind: "get", Key: "/pods/ns/b", What: missing}, func() { require.NoError(t, tr.get("ns/b")) })
	}
	firstPage := fixture.At("", "")
	firstPage.Predicate.Limit = 1
	tr.expect(report.Difference{Kind: "list", Key: "/pods", What: otherField, Field: "metadata.remainingItemCount"}, func() { fixture.List(t, tr, firstPage) })
}

// serve makes more requests than the queues hold, and checks their answers.
func (tr *trial) serve() {
	w := fixture.Watch(tr.t, tr, fixture.At(fixture.List(tr.t, tr, fixture.At("", "")).ResourceVersion, ""))
	client := fixture.Client(tr.t, tr.etcd)
	for ids := range slices.Chunk(fixture.Names("many", 2*queuedEvents), 8) {
		fixture.Load(tr.t, client, ids, "")
		fixture.Expect(tr.t, w, fixture.Prefixed("ADDED", ids)...)
		require.NoError(tr.t, tr.get(ids[0]))
	}
	require.Len(tr.t, fixture.List(tr.t, tr, fixture.At("", "")).Items, 3+2*queuedEvents)
}

func TestAStalledShadowHoldsUpNoRequest(t *testing.T) {
	t.Parallel()
	tr := start(t, "")
	release := tr.source.Hold()
	defer release()
	tr.serve()
	fixture.Eventually(t, "gets are skipped", func() bool { return tr.found().Gets.Skipped > 0 })
	release()
	fixture.Eventually(t, "events are skipped", func() bool { return tr.found().Events.Skipped > 0 })
	before := tr.found().Events.Compared
	writes := 0
	fixture.Eventually(t, "events are compared again", func() bool {
		writes++
		fixture.Put(t, tr, "ns/a", fmt.Sprint("v=", writes))
		return tr.found().Events.Compared > before
	})
	require.Nil(t, tr.found().Last)
}

func TestAPanicStopsOnlyTheShadow(t *testing.T) {
	var log fixture.Log
	log.Capture(t)
	tr := start(t, "")
	tr.source.panics.Store(true)
	fixture.Put(t, tr, "ns/a", "")
	fixture.Eventually(t, "the shadow has stopped", func() bool { return tr.found().Panicked && !tr.found().Following })
	tr.serve()
	require.EqualValues(t, 1, fixture.Metric(t, "freshet_shadow_differences_total", "resource="+tr.name, "kind=panic"))
	require.Contains(t, log.String(), "The shadow has stopped")
	require.NotContains(t, log.String(), "confidential")
}

type uncopyable struct{ example.Pod }

func (*uncopyable) DeepCopyObject() runtime.Object { panic("it cannot be copied") }

func TestAPanicOnTheRequestsPathFailsNoRequest(t *testing.T) {
	t.Parallel()
	tr := start(t, "")
	opts := apistorage.GetOptions{IgnoreNotFound: true}
	require.NoError(t, tr.Get(t.Context(), "/pods/ns/none", opts, &uncopyable{}))
	require.True(t, tr.found().Panicked)
}

func TestUpstreamsCacheMetricsCountOnce(t *testing.T) {
	t.Parallel()
	tr := start(t, "")
	fixture.Put(t, tr, "ns/a", "")
	fixture.Eventually(t, "the event is compared", func() bool { return tr.found().Events.Compared == 1 })
	require.EqualValues(t, 1, fixture.Metric(t, "apiserver_watch_cache_initializations_total", "resource="+tr.name))
	require.EqualValues(t, 4, fixture.Metric(t, "apiserver_watch_cache_events_received_total", "resource="+tr.name))
}

func TestFieldPaths(t *testing.T) {
	t.Parallel()
	for want, pair := range map[string][2]string{
		"spec.ports[1].port": {`{"ports":[{"port":1},{"port":2}]}`, `{"ports":[{"port":1},{"port":3}]}`},
		"spec.ports":         {`{"ports":[1]}`, `{"ports":[1,2]}`},
		"spec.added":         {`{}`, `{"added":""}`},
		"spec.null":          {`{"null":null}`, `{}`},
		"spec.large":         {`{"large":9007199254740993}`, `{"large":9007199254740992}`},
	} {
		var objects [2]unstructured.Unstructured
		for i, spec := range pair {
			require.NoError(t, objects[i].UnmarshalJSON([]byte(`{"kind":"Widget","spec":`+spec+`}`)))
		}
		field, differs := differingField(&objects[0], &objects[1])
		require.True(t, differs, want)
		require.Equal(t, want, field)
	}
}

func TestHalfARevisionInUpstreamsListIsNoDifference(t *testing.T) {
	t.Parallel()
	slow := fixture.HoldValue("ns/second")
	tr := startWith(t, setup{ids: abc, transformer: slow})
	defer slow.Release()
	fixture.Load(t, fixture.Client(t, tr.etcd), []string{"ns/first", "ns/second"}, "half=yes")
	fixture.Eventually(t, "upstream shows half", func() bool { return len(fixture.List(t, tr.Interface, fixture.At("0", "half")).Items) == 1 })
	page := fixture.At(fixture.List(t, tr.Interface, fixture.At("0", "")).ResourceVersion, "")
	page.ResourceVersionMatch, page.Predicate.Limit = metav1.ResourceVersionMatchNotOlderThan, 1
	fixture.List(t, tr, fixture.At("0", ""))
	fixture.List(t, tr, page)
	fixture.Eventually(t, "both lists are dealt with", func() bool { return tr.found().Lists.Skipped+tr.found().Lists.Compared == 2 })
	require.Nil(t, tr.found().Last)
}

func TestOnlyARepeatedListLowersTheEstimatedSaving(t *testing.T) {
	tr := start(t, "")
	fixture.Eventually(t, "the shadow has the pods", func() bool { return tr.cache.Current().State.Len() == 3 })
	estimate := func() int64 {
		_, freshet := tr.estimate(report.Bytes{})
		return freshet
	}
	atRest := estimate()
	tr.list("")()
	require.Equal(t, atRest, estimate())
	fixture.Eventually(t, "a repeated list counts", func() bool {
		tr.list("")()
		return estimate() > atRest
	})
}
