package views

// This file checks the answers that a view gets from its source, where its cache cannot prove them.

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

func TestAListOfABusyHostHasEveryWriteBeforeIt(t *testing.T) {
	t.Parallel()
	reverse := func(name string) (string, bool) {
		letters := []byte(name)
		slices.Reverse(letters)
		return string(letters), true
	}
	for name, adjust := range map[string]func(*view.Config[*object]){
		"a prefix": func(*view.Config[*object]) {},
		"another order": func(c *view.Config[*object]) {
			c.Rename.Name = view.Mapping{ToView: reverse, ToSource: reverse}
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := startHost(t)
			h.adjust, h.copiedLabels = adjust, []string{"c"}
			replicas := []replica{h.open(""), h.open("")}
			h.keepBusy()
			d := newDice(t)
			for step := range 150 {
				id := fmt.Sprint(pick(d, "v-", "v-", "x-"), d.IntN(12))
				if d.IntN(4) == 0 {
					_ = h.widgets.Delete(t.Context(), id, metav1.DeleteOptions{}) // It may not be there.
				} else {
					h.put(id, fmt.Sprint("step=", step, pick(d, ",owner=red", ",owner=red,c=1", ",owner=blue,c=1", ",hidden=yes")))
				}
				selector, user := pick(d, labels.Everything(), labels.SelectorFromSet(labels.Set{"c": "1"})), pick(d, "", "red")
				var got []string
				for opts, i := (options{LabelSelector: selector, Limit: d.Int64N(4)}), 0; i == 0 || opts.Continue != ""; i++ {
					r := replicas[i%2]
					if user != "" {
						r = r.as(user)
					}
					page := r.list(opts)
					for _, item := range page.Items {
						got = append(got, item.GetName()+"@"+item.GetResourceVersion())
					}
					opts.Continue = page.GetContinue()
				}
				all, err := h.widgets.List(t.Context(), metav1.ListOptions{LabelSelector: selector.String()})
				require.NoError(t, err)
				var want []string
				for _, item := range all.Items {
					served, inView := strings.CutPrefix(item.GetName(), "v-")
					if name == "another order" {
						served, inView = reverse(item.GetName())
					}
					if inView && item.GetLabels()["hidden"] == "" && (user == "" || item.GetLabels()["owner"] == user) {
						want = append(want, served+"@"+item.GetResourceVersion())
					}
				}
				require.ElementsMatch(t, want, got, "step %d", step)
			}
		})
	}
}

// defaultTier copies a source's label "tier", and makes one up only for a source that has none.
func defaultTier(c *view.Config[*object]) {
	convert := c.Convert
	c.Convert = func(widget *object) (runtime.Object, error) {
		served, err := convert(widget)
		if err == nil {
			served.(*object).SetLabels(labels.Merge(labels.Set{"tier": "standard"}, widget.GetLabels()))
		}
		return served, err
	}
}

func TestAListHasAnObjectWhoseLabelConvertHasJustMadeUp(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	h.adjust = defaultTier
	h.put("v-a", "tier=standard")
	h.stallWatches()
	r := h.open("")
	h.keepBusy()
	standard := options{LabelSelector: labels.SelectorFromSet(labels.Set{"tier": "standard"})}
	require.Equal(t, []string{"a"}, namesIn(r.list(standard)))
	h.put("v-b", "")
	require.Equal(t, []string{"a", "b"}, namesIn(r.list(standard)))
}

func TestAnObjectThatBeliesCopiedLabelsIsBad(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	h.adjust, h.copiedLabels = defaultTier, []string{"tier"}
	r := h.open("")
	require.NoError(t, r.create("a", "tier=standard"))
	requireReason(t, metav1.StatusReasonInvalid, r.create("b", ""))
	h.put("v-b", "")
	_, err := r.List(r.ctx, &options{})
	require.ErrorContains(t, err, "the label tier is among CopiedLabels")
}

// stallWatches lets views fill, and then brings them no event.
func (h *host) stallWatches() {
	h.between.Store(new(middle(func(req *http.Request, source http.RoundTripper) (*http.Response, error) {
		resp, err := source.RoundTrip(req)
		if query := req.URL.Query(); err == nil && query.Has("watch") && !query.Has("sendInitialEvents") {
			silent, _ := io.Pipe()
			context.AfterFunc(req.Context(), func() { _ = silent.Close() })
			_ = resp.Body.Close()
			resp.Body = silent
		}
		return resp, err
	})))
}

func TestAListFetchesWhatAStalledWatchHasNotBrought(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	h.put("v-a", "n=1")
	h.stallWatches()
	r := h.open("")
	h.put("v-a", "n=2")
	require.Equal(t, "2", r.list(options{}).Items[0].GetLabels()["n"])
}

func TestAGetHonoursTheFieldSelectorOfTheAPI(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	for name, color := range map[string]string{"v-red": "red", "v-blue": "blue", "v-none": ""} {
		h.put(name, "")
		if color != "" {
			_, err := h.widgets.Patch(t.Context(), name, types.MergePatchType, fmt.Appendf(nil, `{"spec":{"color":%q}}`, color), metav1.PatchOptions{})
			require.NoError(t, err)
		}
	}
	h.fieldSelector = fields.OneTermNotEqualSelector("spec.color", "blue").String()
	r := h.open("")
	for name, want := range map[string]bool{"red": true, "blue": false, "none": true} {
		_, err := r.get(name)
		require.Equal(t, want, err == nil, "%s: %v", name, err)
	}
}

func TestObjectsThatShareALeaseAreEachDeleted(t *testing.T) {
	// A busy machine can send the deletions over 50 ms apart. The view must then answer 410.
	for attempt := 1; !expireLease(t); attempt++ {
		require.Less(t, attempt, 15, "each attempt ended in a rebuild")
	}
}

// expireLease reports whether a watch has got each deletion, and not 410.
func expireLease(t *testing.T) bool {
	h := startStockHost(t)
	h.load(50)
	r := h.open("")
	w := r.watch(options{ResourceVersion: r.list(options{}).GetResourceVersion()})
	client := fixture.Client(t, h.etcdURL)
	lease, err := client.Grant(t.Context(), 1000)
	require.NoError(t, err)
	for i := range 50 {
		_, err := client.Put(t.Context(), widgetKey(i), "", clientv3.WithIgnoreValue(), clientv3.WithLease(lease.ID))
		require.NoError(t, err)
		require.Equal(t, watch.Modified, fixture.Next(t, w).Type)
	}
	_, err = client.Revoke(t.Context(), lease.ID)
	require.NoError(t, err)
	for range 50 {
		if event := fixture.Next(t, w); event.Type != watch.Deleted {
			require.Equal(t, "ERROR 410", fixture.Describe(event))
			return false
		}
	}
	require.Zero(t, fixture.Metric(t, "freshet_cache_rebuilds_total", "resource="+r.name))
	return true
}

func TestASourceWithTokensOfItsOwnIsPagedRightly(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	want := []string{"a", "b", "c", "d", "e"}
	for _, name := range want {
		h.put("v-"+name, "")
	}
	r := h.open("")
	h.keepBusy()
	var refused atomic.Int64
	h.between.Store(new(middle(func(req *http.Request, source http.RoundTripper) (*http.Response, error) {
		answer, query := httptest.NewRecorder(), req.URL.Query()
		token, isOwn := strings.CutPrefix(query.Get("continue"), "own!")
		if token != "" && !isOwn {
			refused.Add(1)
			http.Error(answer, "no such token", http.StatusBadRequest)
			return answer.Result(), nil
		}
		query.Set("continue", token)
		req = req.Clone(req.Context())
		req.URL.RawQuery = query.Encode()
		req.Header.Set("Accept", runtime.ContentTypeJSON) // Nor has it lists of metadata.
		resp, err := source.RoundTrip(req)
		if err != nil {
			return nil, err
		}
		body, err := io.ReadAll(resp.Body)
		resp.Body = io.NopCloser(strings.NewReader(strings.Replace(string(body), `"continue":"ey`, `"continue":"own!ey`, 1)))
		return resp, err
	})))
	var got []string
	for opts := (options{Limit: 2}); got == nil || opts.Continue != ""; {
		page := r.list(opts)
		got, opts.Continue = append(got, namesIn(page)...), page.GetContinue()
	}
	require.Equal(t, want, got)
	require.Positive(t, refused.Load())
}
