package views

// This file counts what a view's reads cost a busy host on upstream's storage.

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/dynamic"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// cost is that of the requests to a host, but for watches from a revision.
type cost struct{ calls, lists, bytes int64 }

type countedBody struct {
	io.ReadCloser
	bytes *atomic.Int64
}

func (b countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.bytes.Add(int64(n))
	return n, err
}

func (h *host) measure(run func()) cost {
	var calls, lists, bytes atomic.Int64
	h.between.Store(new(middle(func(req *http.Request, source http.RoundTripper) (*http.Response, error) {
		calls.Add(1)
		if req.Method == http.MethodGet && strings.HasSuffix(req.URL.Path, "/widgets") {
			lists.Add(1)
		}
		resp, err := source.RoundTrip(req)
		if err == nil {
			resp.Body = countedBody{resp.Body, &bytes}
		}
		return resp, err
	})))
	defer h.between.Store(nil)
	run()
	return cost{calls.Load(), lists.Load(), bytes.Load()}
}

// keepBusy moves the host's revision on, by writes to another resource. It returns after the first.
func (h *host) keepBusy() {
	client := fixture.Client(h.t, h.etcdURL)
	fixture.Touch(h.t, client)
	ctx, stop := context.WithCancel(context.Background())
	var writer sync.WaitGroup
	writer.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
			_, _ = client.Put(ctx, "/elsewhere", "") // A failure would show as a view that is too cheap to be true.
		}
	})
	h.t.Cleanup(func() {
		stop()
		writer.Wait()
	})
}

// It is not parallel, because its fill needs seconds of CPU under the race detector.
func TestAReadCostsTheHostNoMoreThanADirectOne(t *testing.T) {
	const objects = 2000
	h := startStockHost(t)
	h.load(objects)
	h.copiedLabels = []string{"n"}
	r := h.open("")
	h.keepBusy()
	direct := dynamic.NewForConfigOrDie(h.spied()).Resource(rig.Widgets).Namespace("ns")
	r.list(options{Limit: 1}) // The view learns that the host is busy.

	for name, test := range map[string]struct {
		selector string
		limit    int64
		pages    bool
		want     int
	}{
		"all":       {want: objects},
		"one label": {selector: "n=7", want: 1},
		"limit=1":   {limit: 1, want: 1},
		"pages":     {limit: 100, pages: true, want: objects},
	} {
		t.Run(name, func(t *testing.T) {
			selector, err := labels.Parse(test.selector)
			require.NoError(t, err)
			var theirs, ours []string
			limit := h.measure(func() {
				for opts := (metav1.ListOptions{LabelSelector: test.selector, Limit: test.limit}); theirs == nil || test.pages && opts.Continue != ""; {
					page, err := direct.List(t.Context(), opts)
					require.NoError(t, err)
					theirs, opts.Continue = append(theirs, namesIn(page)...), page.GetContinue()
				}
			})
			used := h.measure(func() {
				for opts := (options{LabelSelector: selector, Limit: test.limit}); ours == nil || test.pages && opts.Continue != ""; {
					page := r.list(opts)
					ours, opts.Continue = append(ours, namesIn(page)...), page.GetContinue()
				}
			})
			t.Logf("directly %+v, through the view %+v", limit, used)
			require.Len(t, ours, test.want)
			require.Equal(t, strings.ReplaceAll(fmt.Sprint(theirs), "v-", ""), fmt.Sprint(ours))
			require.Positive(t, used.calls)
			require.LessOrEqual(t, used.calls, limit.calls)
			require.Less(t, used.bytes, limit.bytes/2, "the objects were sent again")
		})
	}

	t.Run("five clients page", func(t *testing.T) {
		used := h.measure(func() {
			var clients sync.WaitGroup
			for range 5 {
				clients.Go(func() {
					var names []string
					for opts := (options{Limit: 100}); names == nil || opts.Continue != ""; {
						page := r.list(opts)
						names, opts.Continue = append(names, namesIn(page)...), page.GetContinue()
					}
					assert.Len(t, slices.Compact(names), objects)
				})
			}
			clients.Wait()
		})
		require.LessOrEqual(t, used.calls, int64(5*objects/100))
		require.Less(t, used.bytes, int64(5*objects*payloadBytes/4))
	})

	t.Run("a watch-list by label", func(t *testing.T) {
		opts := watchList
		opts.LabelSelector = labels.SelectorFromSet(labels.Set{"n": "7"})
		used := h.measure(func() { fixture.Expect(t, r.watch(opts), "ADDED ns/0007", "END") })
		require.EqualValues(t, 1, used.calls)
		require.Less(t, used.bytes, int64(payloadBytes))
	})

	// A consistent LIST would wait for etcd's progress.
	t.Run("one object", func(t *testing.T) {
		for want, run := range map[int64][]func() error{
			1: {func() error { _, err := r.get("0001"); return err }},
			2: {func() error { return r.relabel("0001", "n=new") }, func() error { return r.remove("0002") }},
		} {
			for _, request := range run {
				used := h.measure(func() { require.NoError(t, request()) })
				require.Equal(t, want, used.calls)
				require.Zero(t, used.lists)
			}
		}
	})
}
