package views

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
	restclient "k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

func TestAnyReplicaTellsACurrentResourceVersionFromAStaleOne(t *testing.T) {
	t.Parallel()
	j := startJoinedWith(startStockHost(t), view.OwnRevisions)
	j.put("v-a", "kind=app,uses=s")
	for replica := range 2 {
		stale := j.get(replica, "a")
		j.put("v-a", fmt.Sprint("kind=app,uses=s,n=", replica))
		for via := range 2 {
			_, err := j.grow(via, stale)
			require.True(t, apierrors.IsConflict(err), "%v", err)
			err = j.client(via, "admin", apps).Delete(t.Context(), "a", *metav1.NewRVDeletionPrecondition(stale.GetResourceVersion()))
			require.True(t, apierrors.IsConflict(err), "%v", err)
		}
		current := j.get(replica, "a")
		j.put("s", fmt.Sprint("kind=setting,value=", replica))
		written, err := j.grow(replica+1, current)
		require.NoError(t, err, "a change of a joined object is no conflict")
		require.Equal(t, written, j.get(replica+1, "a"))
		_, err = j.grow(replica, written)
		require.NoError(t, err)
	}
	require.NoError(t, j.client(0, "admin", apps).Delete(t.Context(), "a", *metav1.NewRVDeletionPrecondition(j.get(1, "a").GetResourceVersion())))
}

func TestOwnRevisionsAreOrderedAndOnlyOneReplicas(t *testing.T) {
	t.Parallel()
	j := startJoinedWith(startHost(t), view.OwnRevisions)
	client := j.client(0, "admin", apps)
	j.put("v-a", "kind=app,uses=s")
	list, err := client.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	versions := []string{list.GetResourceVersion()}
	watchFrom := func(replica int, resourceVersion string) watch.Interface {
		w, err := j.client(replica, "admin", apps).Watch(t.Context(), metav1.ListOptions{ResourceVersion: resourceVersion})
		require.NoError(t, err)
		return w
	}
	w := watchFrom(0, list.GetResourceVersion())
	j.put("s", "kind=setting,value=1")
	versions = append(versions, fixture.Expect(t, w, "MODIFIED ns/a").Object.(*object).GetResourceVersion())
	written, err := j.grow(0, j.get(0, "a"))
	require.NoError(t, err)
	require.Equal(t, written, fixture.Expect(t, w, "MODIFIED ns/a").Object)
	require.NoError(t, client.Delete(t.Context(), "a", metav1.DeleteOptions{}))
	versions = append(versions, written.GetResourceVersion(), fixture.Expect(t, w, "DELETED ns/a").Object.(*object).GetResourceVersion())
	for i := range len(versions) - 1 {
		order, err := resourceversion.CompareResourceVersion(versions[i], versions[i+1])
		require.NoError(t, err)
		require.Negative(t, order, versions)
	}
	fixture.Expect(t, watchFrom(0, written.GetResourceVersion()), "DELETED ns/a")
	fixture.Expect(t, watchFrom(1, written.GetResourceVersion()), "ERROR 410")
}

// slowBody delays each event of a watch.
type slowBody struct{ io.ReadCloser }

func (b slowBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	time.Sleep(50 * time.Millisecond)
	return n, err
}

// delayEvents is for the watches that are opened from then on, and whose query has a text.
func (h *host) delayEvents(text string) *host {
	h.between.Store(new(middle(func(req *http.Request, source http.RoundTripper) (*http.Response, error) {
		response, err := source.RoundTrip(req)
		if err == nil && req.URL.Query().Has("watch") && strings.Contains(req.URL.RawQuery, text) {
			response.Body = slowBody{response.Body}
		}
		return response, err
	})))
	return h
}

func TestAWriteHasTheJoinedObjectsThatItNames(t *testing.T) {
	t.Parallel()
	j := startJoined(startHost(t).delayEvents("setting"))
	j.put("v-a", "kind=app")
	client := j.client(0, "admin", apps)
	current := j.get(0, "a")
	for _, name := range []string{"s", "t", "u"} {
		j.put(name, "kind=setting,value="+name)
		current.SetLabels(map[string]string{"kind": "app", "uses": name})
		tried, err := client.Update(t.Context(), current, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
		require.NoError(t, err)
		require.Equal(t, " 0 "+name, describe(tried))
		require.Equal(t, current.GetResourceVersion(), tried.GetResourceVersion())
		current, err = client.Update(t.Context(), tried, metav1.UpdateOptions{})
		require.NoError(t, err)
		require.Equal(t, " 0 "+name, describe(current))
	}

	current.SetFinalizers([]string{"example.com/hold"})
	_, err := client.Update(t.Context(), current, metav1.UpdateOptions{})
	require.NoError(t, err)
	lingering := &object{}
	require.NoError(t, (&rig.Server{Config: as("admin", j.replicas[0].Config)}).Raw().Delete().AbsPath("/apis", apps.Group, "v1/namespaces/ns/gadgets/a").Do(t.Context()).Into(lingering))
	require.Equal(t, j.get(0, "a").GetResourceVersion(), lingering.GetResourceVersion())
}

func TestALookUpWithoutANamespaceFindsNothingAndBlocksNothing(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	settings := view.Share(schema.GroupResource{Resource: "settings"}, view.FromAPI(view.API{Config: h.config, Resource: rig.Widgets, LabelSelector: "kind=setting"}))
	h.adjust = func(c *view.Config[*object]) {
		convert := c.Convert
		c.Convert, c.Joins = nil, []view.Join{settings}
		c.ConvertJoined = func(lookup *view.Lookup, widget *object) (runtime.Object, error) {
			if _, found := settings.Get(lookup, "", "s"); found {
				return nil, nil
			}
			return convert(widget)
		}
	}
	r := h.open("")
	require.NoError(t, r.create("a", ""))
	h.put("s", "kind=setting")
	for _, value := range []string{"1", "2"} {
		require.NoError(t, r.relabel("a", "n="+value))
		_, err := r.get("a")
		require.NoError(t, err)
	}
}

func TestAFilterThatPanicsDoesNotStopTheCollectorInAJoinedView(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	h.put("v-a", "")
	h.adjust = func(c *view.Config[*object]) {
		c.AccessChanges, c.Filter = &view.AccessChanges{}, func(*object) bool { panic("the author's fault") }
	}
	require.Equal(t, []string{"a"}, namesIn(h.open("").as(view.DefaultControlPlane()[0]).list(options{})))
}

// The old watch stays open and silent, as behind a balancer.
func TestAJoinedViewServesNoLostDataAfterARestore(t *testing.T) {
	t.Parallel()
	h, restored := startHost(t), startHost(t)
	for i := range 10 {
		h.put("v-a", fmt.Sprint("kind=app,team=lost,n=", i))
	}
	j := startJoined(h)
	restored.put("v-a", "kind=app,team=restored")
	transport, err := restclient.TransportFor(restored.config)
	require.NoError(t, err)
	h.between.Store(new(middle(func(req *http.Request, _ http.RoundTripper) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.URL.Host = strings.TrimPrefix(restored.config.Host, "https://")
		req.Header.Del("Authorization")
		return transport.RoundTrip(req)
	})))
	require.Equal(t, "restored", label(j.get(0, "a"), "team"))
}

func TestAConsistentReadHasEveryWriteToEverySourceThoughTheirEventsAreLate(t *testing.T) {
	t.Parallel()
	j := startJoined(startHost(t).delayEvents(""))
	remove := func(name string) { require.NoError(t, j.widgets.Delete(t.Context(), name, metav1.DeleteOptions{})) }
	for _, change := range []func(){
		func() { j.put("s", "kind=setting,value=1"); j.put("v-a", "kind=app,uses=s") },
		func() { j.put("p", "kind=part,of=v-a,value=2"); j.put("i", "kind=inventory,has=ab,uses=s") },
		func() { j.put("v-a", "kind=app,uses=t"); j.put("t", "kind=setting,value=3") },
		func() { remove("p"); remove("s") },
		func() { j.put("v-b", "kind=app"); remove("v-b"); remove("t") },
		func() { remove("v-a"); remove("i") },
	} {
		change()
		for _, resource := range []schema.GroupVersionResource{apps, sandboxes} {
			want := j.expected("admin", resource)
			served, err := j.client(0, "admin", resource).Get(t.Context(), "a", metav1.GetOptions{})
			if _, exists := want["a"]; exists {
				require.NoError(t, err)
				require.Equal(t, want["a"], describe(served))
			} else {
				requireReason(t, metav1.StatusReasonNotFound, err)
			}
			got, err := j.listed(j.client(1, "admin", resource))
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
	}
}

func TestAGetOfAJoinedObjectReadsOnlyWhatThatHasRead(t *testing.T) {
	t.Parallel()
	j := startJoinedWith(startStockHost(t), view.OwnRevisions)
	j.put("v-a", "kind=app,uses=s")
	j.put("s", "kind=setting")
	j.put("p", "kind=part")
	j.get(0, "a")
	var mu sync.Mutex
	var calls []string
	j.before.Store(new(func(req *http.Request) func() {
		mu.Lock()
		defer mu.Unlock()
		// A call for the revision may take the place of a list.
		if !strings.Contains(req.URL.RawQuery, "freshet-revision") {
			calls = append(calls, fmt.Sprint(strings.TrimPrefix(req.URL.Path, "/apis/example.com/v1"), " ", strings.Contains(req.Header.Get("Accept"), "Metadata")))
		}
		return func() {}
	}))
	j.put("elsewhere", "")
	j.get(0, "a")
	mu.Lock()
	defer mu.Unlock()
	require.ElementsMatch(t, []string{"/namespaces/ns/widgets/v-a false", "/namespaces/ns/widgets/s false", "/namespaces/ns/widgets true"}, calls)
}
