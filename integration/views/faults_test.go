package views

// This file puts a faulty balancer, webhook or server between a view and its source.

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	restclient "k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// refuse answers the chosen requests with a status code.
func (h *host) refuse(code int, chosen func(*http.Request) bool) {
	h.between.Store(new(middle(func(req *http.Request, source http.RoundTripper) (*http.Response, error) {
		if !chosen(req) {
			return source.RoundTrip(req)
		}
		answer := httptest.NewRecorder()
		http.Error(answer, "not today", code)
		return answer.Result(), nil
	})))
}

func TestARestoreBehindABalancerIsNoticed(t *testing.T) {
	t.Parallel()
	h, restored := startHost(t), startHost(t)
	for i := range 5 {
		h.put("v-lost", fmt.Sprint("n=", i))
	}
	for i := range 20 {
		restored.put("v-new", fmt.Sprint("n=", i))
	}
	outage, goDown := context.WithCancel(t.Context())
	defer goDown()
	var refused atomic.Bool
	h.between.Store(new(middle(func(req *http.Request, source http.RoundTripper) (*http.Response, error) {
		if outage.Err() != nil {
			defer refused.Store(true)
			return nil, io.EOF
		}
		resp, err := source.RoundTrip(req)
		if err == nil && req.URL.Query().Has("watch") {
			resp.Body = rig.EndQuietly(outage, resp.Body)
		}
		return resp, err
	})))
	r := h.open("")
	w := r.watch(watchList)
	fixture.Expect(t, w, "ADDED ns/lost", "END")
	h.put("v-lost", "n=last")
	fixture.Expect(t, w, "MODIFIED ns/lost")

	// The outage outlasts client-go's own retries.
	goDown()
	fixture.Eventually(t, "the view meets the outage", refused.Load)
	time.Sleep(12 * time.Second)
	transport, err := restclient.TransportFor(restored.config)
	require.NoError(t, err)
	address, err := url.Parse(restored.config.Host)
	require.NoError(t, err)
	h.between.Store(new(middle(func(req *http.Request, _ http.RoundTripper) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.URL.Host, req.Host = address.Host, address.Host
		req.Header.Del("Authorization")
		return transport.RoundTrip(req)
	})))

	// The end of the watch names no object, as it goes to every user.
	end := fixture.Next(t, w)
	require.Equal(t, watch.Error, end.Type)
	require.Equal(t, "the cache had to be rebuilt; the server's log has the cause", end.Object.(*metav1.Status).Message)
	fixture.Eventually(t, "the view is rebuilt", func() bool { return r.ReadinessCheck() == nil })
	require.Equal(t, []string{"new"}, namesIn(r.list(options{ResourceVersion: "0"})))
}

func TestALastingRefusalEndsAWrite(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	h.put("v-a", "")
	r := h.open("")
	for _, code := range []int{http.StatusConflict, http.StatusNotFound} {
		var tries atomic.Int64
		h.refuse(code, func(req *http.Request) bool { return req.Method != http.MethodGet && tries.Add(1) > 0 })
		requireReason(t, metav1.StatusReasonConflict, r.relabel("a", "x=y"))
		requireReason(t, metav1.StatusReasonConflict, r.remove("a"))
		require.EqualValues(t, 2*8, tries.Load())
	}
}

func TestAnObjectThatMayLingerIsNotCalledGone(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	h.put("v-a", "")
	r := h.open("")
	require.NoError(t, r.patch("a", func(g *object) { g.SetFinalizers([]string{"example.com/wait"}) }))
	var deleted atomic.Bool
	h.refuse(http.StatusServiceUnavailable, func(req *http.Request) bool {
		return !deleted.CompareAndSwap(false, req.Method == http.MethodDelete)
	})
	_, gone, err := r.Delete(r.ctx, "a", nil, nil)
	require.NoError(t, err)
	require.False(t, gone)
}

func TestASourceWithoutAPastGivesNoExactList(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	h.put("v-a", "")
	past := h.revision()
	h.put("v-b", "")
	r := h.open("")
	h.between.Store(new(middle(func(req *http.Request, source http.RoundTripper) (*http.Response, error) {
		if query := req.URL.Query(); query.Get("resourceVersionMatch") == "Exact" {
			query.Del("resourceVersion")
			query.Del("resourceVersionMatch")
			req = req.Clone(req.Context())
			req.URL.RawQuery = query.Encode()
		}
		return source.RoundTrip(req)
	})))
	_, err := r.List(r.ctx, &options{ResourceVersion: past, ResourceVersionMatch: metav1.ResourceVersionMatchExact})
	requireReason(t, metav1.StatusReasonExpired, err)
}

func TestAnExpiredWatcherCostsNoOtherItsReplay(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	h.put("v-a", "")
	expired := h.revision()
	h.put("v-b", "")
	kept := h.revision()
	h.put("v-c", "")
	r := h.open("")
	h.refuse(http.StatusGone, func(req *http.Request) bool { return req.URL.Query().Get("resourceVersion") == expired })
	stale, recent := r.watch(options{ResourceVersion: expired}), r.watch(options{ResourceVersion: kept})
	require.Equal(t, watch.Error, fixture.Next(t, stale).Type)
	fixture.Expect(t, recent, "ADDED ns/c")
}

func TestHangingListsLeaveRoomForAGet(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	h.put("v-a", "")
	r := h.open("!away")
	h.put("elsewhere", "away=yes")
	var lists sync.WaitGroup
	defer lists.Wait()
	hang, release := context.WithCancel(t.Context())
	defer release()
	var hanging atomic.Int64
	h.before.Store(new(func(req *http.Request) func() {
		if strings.Contains(req.URL.Path, "/ns-") {
			hanging.Add(1)
			<-hang.Done()
		}
		return func() {}
	}))
	for i := range 20 {
		lists.Go(func() { _, _ = r.List(apirequest.WithNamespace(r.ctx, fmt.Sprint("ns-", i)), nil) })
	}
	fixture.Eventually(t, "the lists hang", func() bool { return hanging.Load() >= 12 })
	_, err := r.get("a")
	require.NoError(t, err)
	require.EqualValues(t, 12, hanging.Load())
}
