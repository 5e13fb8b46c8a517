package views

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	restclient "k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

func TestARestoreWithoutAnOutageIsNoticed(t *testing.T) {
	t.Parallel()
	for name, restoredHas := range map[string][]string{"other objects": {"v-new", "v-more"}, "the same revisions": {"v-a"}} {
		t.Run(name, func(t *testing.T) {
			h, restored := startHost(t), startHost(t)
			h.put("v-a", "history=lost")
			for _, id := range restoredHas {
				restored.put(id, "history=next")
			}
			require.GreaterOrEqual(t, fixture.Revision(t, restored.revision()), fixture.Revision(t, h.revision()))
			transport, err := restclient.TransportFor(restored.config)
			require.NoError(t, err)
			address, err := url.Parse(restored.config.Host)
			require.NoError(t, err)
			switched, switchOver := context.WithCancel(t.Context())
			defer switchOver()
			h.between.Store(new(middle(func(req *http.Request, source http.RoundTripper) (*http.Response, error) {
				if switched.Err() != nil {
					req = req.Clone(req.Context())
					req.URL.Host, req.Host = address.Host, address.Host
					req.Header.Del("Authorization")
					return transport.RoundTrip(req)
				}
				resp, err := source.RoundTrip(req)
				if err == nil && req.URL.Query().Has("watch") {
					resp.Body = rig.EndQuietly(switched, resp.Body)
				}
				return resp, err
			})))
			r := h.open("")
			w := r.watch(watchList)
			fixture.Expect(t, w, "ADDED ns/a", "END")
			switchOver()
			fixture.Expect(t, w, "ERROR 410")
			fixture.Eventually(t, "the view is rebuilt", func() bool { return r.ReadinessCheck() == nil })
			items := r.list(options{ResourceVersion: "0"}).Items
			require.Len(t, items, len(restoredHas))
			require.Equal(t, "next", items[0].GetLabels()["history"])
		})
	}
}

func TestABrokenWatchOfAnUnchangedSourceEndsNoClientsWatch(t *testing.T) {
	t.Parallel()
	h := startStockHost(t)
	h.load(600)
	broken, breakIt := context.WithCancel(t.Context())
	defer breakIt()
	h.between.Store(new(middle(func(req *http.Request, source http.RoundTripper) (*http.Response, error) {
		resp, err := source.RoundTrip(req)
		if err == nil && req.URL.Query().Has("watch") && broken.Err() == nil {
			resp.Body = rig.EndQuietly(broken, resp.Body)
		}
		return resp, err
	})))
	r := h.open("")
	w := r.watch(options{ResourceVersion: r.list(options{}).GetResourceVersion()})
	h.put("v-before", "")
	fixture.Expect(t, w, "ADDED ns/before")
	breakIt()
	h.put("v-after", "")
	fixture.Expect(t, w, "ADDED ns/after")
}

func TestABadObjectHarmsOnlyThoseWhoMaySeeIt(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	h.put("v-good", "owner=red")
	admin := h.open("")
	red, blue := admin.as("red"), admin.as("blue")
	live := red.watch(watchList)
	fixture.Expect(t, live, "ADDED ns/good", "END")
	h.put("v-bad", "owner=blue,poison=yes")
	h.put("v-good", "owner=red,n=2")
	fixture.Expect(t, live, "MODIFIED ns/good")

	for _, resourceVersion := range []string{"", "0"} {
		require.Equal(t, []string{"good"}, namesIn(red.list(options{ResourceVersion: resourceVersion})))
		for _, r := range []replica{blue, admin} {
			_, err := r.List(r.ctx, &options{ResourceVersion: resourceVersion})
			require.ErrorContains(t, err, "ns/bad")
		}
	}
	fixture.Expect(t, red.watch(watchList), "ADDED ns/good", "END")
	_, err := red.get("bad")
	requireReason(t, metav1.StatusReasonNotFound, err)
	requireReason(t, metav1.StatusReasonNotFound, red.remove("bad"))
	requireReason(t, metav1.StatusReasonInternalError, blue.relabel("bad", "owner=blue"))
	require.NoError(t, blue.remove("bad"))
	require.Empty(t, blue.list(options{}).Items)
	h.put("v-good", "owner=red,n=3")
	fixture.Expect(t, live, "MODIFIED ns/good")
}

func TestABadObjectCanBeSkipped(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	h.adjust = func(c *view.Config[*object]) { c.SkipBadObjects = true }
	h.put("v-a", "")
	r := h.open("")
	w := r.watch(watchList)
	fixture.Expect(t, w, "ADDED ns/a", "END")
	h.put("v-a", "poison=yes")
	fixture.Expect(t, w, "DELETED ns/a")
	require.Empty(t, r.list(options{}).Items)
	require.Positive(t, fixture.Metric(t, "freshet_view_source_errors_total", "resource="+r.name))
	collector := r.as(user.KubeControllerManager)
	require.Equal(t, []string{"a"}, namesIn(collector.list(options{})))
	_, err := collector.get("a")
	requireReason(t, metav1.StatusReasonInternalError, err)
	require.NoError(t, r.remove("a"))
}

func TestAWriteWhoseResultConvertRefusesIsInvalid(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	r := h.open("")
	require.NoError(t, r.create("a", ""))
	before := h.revision()
	requireReason(t, metav1.StatusReasonInvalid, r.create("b", "poison=yes"))
	requireReason(t, metav1.StatusReasonInvalid, r.relabel("a", "poison=yes"))
	require.Equal(t, before, h.revision())
	require.Zero(t, fixture.Metric(t, "freshet_view_source_errors_total", "resource="+r.name))
}

func TestDeletingACollectionTakesExactlyTheVisibleMatches(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	for name, withLabels := range map[string]string{
		"v-a": "owner=red,old=yes", "v-b": "owner=red,old=yes", "v-new": "owner=red", "v-changed": "owner=red,old=yes",
		"v-blue": "owner=blue,old=yes", "v-hidden": "owner=red,old=yes,hidden=yes", "outside": "owner=red,old=yes",
	} {
		h.put(name, withLabels)
	}
	red := h.open("").as("red")
	h.before.Store(new(func(req *http.Request) func() {
		if req.Method == http.MethodGet && strings.HasSuffix(req.URL.Path, "/v-changed") {
			h.put("v-changed", "owner=red")
		}
		return func() {}
	}))
	_, err := red.DeleteCollection(red.ctx, nil, nil, &options{LabelSelector: labels.SelectorFromSet(labels.Set{"old": "yes"})})
	require.NoError(t, err)
	left, err := h.widgets.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Equal(t, []string{"outside", "v-blue", "v-changed", "v-hidden", "v-new"}, namesIn(left))
}

func TestTheSourcesRefusalsAndWarningsReachTheClient(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	viewed, _ := sides(t, h)
	create := call{Method: http.MethodPost, Name: "a"}
	terminating := apierrors.NewForbidden(corev1.Resource("widgets"), "v-a", fmt.Errorf("it is terminating"))
	terminating.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
	for _, refusal := range []*apierrors.StatusError{
		terminating, apierrors.NewConflict(corev1.Resource("resourcequotas"), "quota", fmt.Errorf("it has changed")), apierrors.NewTooManyRequests("later", 7),
	} {
		var calls atomic.Int64
		h.between.Store(new(middle(func(*http.Request, http.RoundTripper) (*http.Response, error) {
			calls.Add(1)
			status, answer := refusal.ErrStatus, httptest.NewRecorder()
			status.APIVersion, status.Kind = "v1", "Status"
			answer.Header().Set("Content-Type", runtime.ContentTypeJSON)
			answer.Header().Set("Retry-After", fmt.Sprint(status.Details.RetryAfterSeconds))
			answer.WriteHeader(int(status.Code))
			err := json.NewEncoder(answer).Encode(status)
			return answer.Result(), err
		})))
		var got metav1.Status
		require.NoError(t, json.Unmarshal(viewed.send(create).body, &got))
		want := refusal.ErrStatus
		require.Equal(t, []any{want.Code, want.Reason, want.Details.Causes, want.Details.RetryAfterSeconds, "a"},
			[]any{got.Code, got.Reason, got.Details.Causes, got.Details.RetryAfterSeconds, got.Details.Name})
		require.EqualValues(t, 1, calls.Load())
	}

	h.between.Store(nil)
	create.Gadget.Spec = gadgets.Spec{Size: -1}
	require.Contains(t, string(viewed.send(create).body), `"field":"spec.size"`)
	create.Gadget.Spec = gadgets.Spec{Note: "unknown to the source"}
	require.Equal(t, []string{`unknown field "spec.note"`}, viewed.send(create).warnings)
}

func TestTheControlPlaneSeesEverythingUnlessItIsReplaced(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	h.put("v-a", "owner=red")
	const collector = "system:serviceaccount:kube-system:generic-garbage-collector"
	sees := func(r replica, name string) bool { return len(r.as(name).list(options{}).Items) == 1 }
	r := h.open("")
	require.True(t, sees(r, collector))
	require.True(t, sees(r, user.KubeControllerManager))
	require.False(t, sees(r, "system:serviceaccount:kube-system:default"))
	h.adjust = func(c *view.Config[*object]) { c.ControlPlane = []string{"janitor"} }
	r = h.open("")
	require.True(t, sees(r, "janitor"))
	require.False(t, sees(r, collector))
}
