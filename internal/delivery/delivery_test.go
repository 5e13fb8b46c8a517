package delivery_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/features"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	gatetesting "k8s.io/component-base/featuregate/testing"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/freshet-io/freshet/internal/delivery"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// compare sends every kind of request to upstream's handler, with the filter and without.
func compare(t *testing.T, r *registry, paths ...string) (last answer) {
	for _, http2 := range []bool{false, true} {
		ours, stock := serve(t, handler(r, true, ""), http2), serve(t, handler(r, false, ""), http2)
		for _, path := range paths {
			for _, accept := range []string{runtime.ContentTypeProtobuf, runtime.ContentTypeJSON} {
				for _, encoding := range []string{"identity", "gzip;q=0", "br, gzip"} {
					a := ask{path, accept, encoding}
					want, _, _ := a.of(t, stock)
					got, _, members := a.of(t, ours)
					require.Equal(t, want.status, got.status, a)
					require.Equal(t, want.header, got.header, a)
					require.True(t, want.body == got.body, "the bodies differ: %v", a)
					require.LessOrEqual(t, members, 1, a)
					last = got
				}
			}
		}
	}
	return last
}

func TestAnswersAreUpstreams(t *testing.T) {
	t.Parallel()
	for _, objects := range [][2]int{{0, 0}, {1, 100}, {100, 100}, {15, 10_000}, {1, 200_000}} {
		t.Run(fmt.Sprint(objects), func(t *testing.T) {
			last := compare(t, holding(objects[0], objects[1]), listPath, listPath+"?pretty=true", listPath+"?limit=x", watchPath, watchListPath)
			require.Equal(t, "gzip", last.header.Get("Content-Encoding"))
			require.Equal(t, 2*objects[0]+1, strings.Count(last.body, "\n"))
		})
	}
}

func TestAListIsCompressedFromUpstreamsSize(t *testing.T) {
	t.Parallel()
	plain, _, _ := ask{listPath, runtime.ContentTypeJSON, "identity"}.of(t, serve(t, handler(holding(2, 0), false, ""), true))
	for excess, want := range []string{"", "gzip"} {
		list := configMaps(2, 0)
		list.Items[1].Data["text"] = strings.Repeat("x", 128<<10-len(plain.body)+excess)
		last := compare(t, &registry{list: func() (runtime.Object, error) { return list.DeepCopy(), nil }}, listPath)
		require.Equal(t, want, last.header.Get("Content-Encoding"))
	}
}

func TestErrorsAreUpstreams(t *testing.T) {
	t.Parallel()
	refusal := &registry{list: func() (runtime.Object, error) { return nil, apierrors.NewTooManyRequests("later", 3) }}
	require.Equal(t, "3", compare(t, refusal, listPath).header.Get("Retry-After"))

	// The last object fails to encode in JSON: before the list is large enough to compress, and after.
	for objects, status := range map[int]int{2: http.StatusInternalServerError, 30: http.StatusOK} {
		list := configMaps(objects, 10_000)
		list.Items[objects-1].ManagedFields = []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1("{")}}
		last := compare(t, &registry{list: func() (runtime.Object, error) { return list.DeepCopy(), nil }}, listPath)
		require.Equal(t, status, last.status)
		require.Contains(t, last.body, `"status":"Failure"`)
	}
}

func TestAnErrorJustUnderTheSizeForCompressionIsUpstreams(t *testing.T) {
	t.Parallel()
	list := configMaps(2, 0)
	list.Items[0].Data["text"] = strings.Repeat("x", 128<<10-200)
	list.Items[1].ManagedFields = []metav1.ManagedFieldsEntry{{FieldsV1: metav1.NewFieldsV1("{")}}
	require.Equal(t, http.StatusInternalServerError, compare(t, &registry{list: func() (runtime.Object, error) { return list.DeepCopy(), nil }}, listPath).status)
}

func TestAListOfOneNameIsCompressedToo(t *testing.T) {
	t.Parallel()
	got := compare(t, holding(1, 200_000), listPath+"?fieldSelector=metadata.name%3Dobject-0")
	require.Equal(t, "gzip", got.header.Get("Content-Encoding"))
}

// plainWatch serves a compressed watch without upstream's handler, so that the test chooses the flushes.
func plainWatch(t *testing.T, write func(ctx context.Context, w http.ResponseWriter)) *httptest.Server {
	return serve(t, withRequestInfo(delivery.Filter(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		write(claimWatch(req.Context(), true, &monitor.Counter{}), w)
	}))), true)
}

func TestABurstOfSmallEventsIsCompressedTogether(t *testing.T) {
	t.Parallel()
	got, sent, _ := ask{watchListPath, runtime.ContentTypeJSON, "gzip"}.of(t, plainWatch(t, func(_ context.Context, w http.ResponseWriter) {
		for i := range 3000 {
			_ = json.NewEncoder(w).Encode(configMap(i, 0))
			if i%1000 == 0 {
				w.(http.Flusher).Flush()
			}
		}
	}))
	require.Equal(t, 3000, strings.Count(got.body, "\n"))
	require.Less(t, sent, len(got.body)/10)
}

func TestATrickleOfInitialEventsIsNotHeldBack(t *testing.T) {
	t.Parallel()
	var written atomic.Int64
	next := follow(t, plainWatch(t, func(ctx context.Context, w http.ResponseWriter) {
		defer sendingInitial(ctx)()
		for ctx.Err() == nil && written.Add(1) < 5000 {
			_, _ = w.Write([]byte("\n"))
			w.(http.Flusher).Flush()
			time.Sleep(time.Millisecond)
		}
	}), watchListPath)
	next()
	require.Less(t, written.Load(), int64(5000), "the first came only with the end")
}

func TestTheGatesSwitchCompressionOff(t *testing.T) {
	gatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.WatchListCompression, false)
	require.Empty(t, compare(t, holding(2, 100), watchListPath).header.Get("Content-Encoding"))
	gatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.APIResponseCompression, false)
	require.Empty(t, compare(t, holding(20, 10_000), listPath).header.Get("Content-Encoding"))
}

func TestAnUnclaimedResponseIsLeftAlone(t *testing.T) {
	t.Parallel()
	r := holding(3, 100)
	r.elsewhere = true
	_, _, members := ask{watchListPath, runtime.ContentTypeJSON, "gzip"}.of(t, serve(t, handler(r, true, ""), true))
	require.Equal(t, 7, members, "upstream starts a member for each flush")

	req := ask{listPath, runtime.ContentTypeJSON, "gzip"}.request(t.Context(), "")
	req.Header.Add("Accept-Encoding", "zstd")
	var proxied http.Header
	withRequestInfo(delivery.Filter(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { proxied = req.Header }))).ServeHTTP(httptest.NewRecorder(), req)
	require.Equal(t, req.Header, proxied)
}

// Each event is sent only once the one before has arrived, so any that is held back stops the test.
func TestNoEventWaitsForAnother(t *testing.T) {
	t.Parallel()
	for _, path := range []string{watchPath, watchListPath} {
		wanted := make(chan int)
		r := &registry{send: func(ctx context.Context, events chan<- watch.Event) {
			done := sendingInitial(ctx)
			for i := range wanted {
				if i == 2 {
					done()
				}
				send(ctx, events, watch.Added, configMap(i, 100))
			}
		}}
		next := follow(t, serve(t, handler(r, true, ""), true), path)
		for i := range 5 {
			wanted <- i
			require.Contains(t, next(), fmt.Sprint("object-", i))
		}
		close(wanted)
	}
}

func responseSizes(t *testing.T, group string) (count uint64, sum float64) {
	families, err := legacyregistry.DefaultGatherer.Gather()
	require.NoError(t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if family.GetName() == "apiserver_response_sizes" && series.GetLabel()[1].GetValue() == group {
				count += series.GetHistogram().GetSampleCount()
				sum += series.GetHistogram().GetSampleSum()
			}
		}
	}
	return count, sum
}

func TestOurMetricCountsWhatTheClientGetsAndUpstreamsWhatItsHandlerWrote(t *testing.T) {
	for _, path := range []string{listPath, watchPath, watchListPath} {
		r, group := holding(20, 10_000), fixture.Unique(t)
		got, sent, _ := ask{path, runtime.ContentTypeJSON, "gzip"}.of(t, serve(t, handler(r, true, group), true))
		require.EqualValues(t, sent, r.sent.Load(), path)
		count, sum := responseSizes(t, group)
		require.EqualValues(t, 1, count, path)
		require.EqualValues(t, len(got.body), sum, path)
	}
}

func TestEventSizesStayUncompressed(t *testing.T) {
	total := func() (sum float64) {
		families, err := legacyregistry.DefaultGatherer.Gather()
		require.NoError(t, err)
		for _, family := range families {
			if family.GetName() == "apiserver_watch_events_sizes" {
				sum += family.GetMetric()[0].GetHistogram().GetSampleSum()
			}
		}
		return sum
	}
	before := total()
	got, _, _ := ask{watchListPath, runtime.ContentTypeJSON, "gzip"}.of(t, serve(t, handler(holding(20, 10_000), true, ""), true))
	require.EqualValues(t, len(got.body), total()-before)
}
