package views

// This file has two replicas of a joined view and of a one-to-many view. All their sources are widgets, each kind under its own label.

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/dynamic"
	restclient "k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

// The joined view serves each widget of the kind "app". It shows the "value" of the setting that its label "uses"
// names, and those of the parts whose label "of" names it. The other view serves the names in each inventory's label
// "has". A user sees the objects of a "team" that a binding gives them, and all if they are trusted.
var (
	apps      = schema.GroupVersionResource{Group: "apps.example.com", Version: "v1", Resource: "gadgets"}
	sandboxes = schema.GroupVersionResource{Group: "sandboxes.example.com", Version: "v1", Resource: "gadgets"}
)

type joinedHost struct {
	*host
	replicas [2]gadgets.Server
	// trusted has the users who see everything.
	trusted sync.Map
	changes view.AccessChanges
}

func startJoined(h *host) *joinedHost {
	j := &joinedHost{host: h}
	j.start(0)
	j.start(1)
	return j
}

func label(obj metav1.Object, key string) string { return obj.GetLabels()[key] }

func (j *joinedHost) start(replica int) {
	of := func(kind string) view.Source[*object] {
		return view.FromAPI(view.API{Config: j.spied(), Resource: rig.Widgets, LabelSelector: "kind=" + kind})
	}
	settings := view.Share(schema.GroupResource{Resource: "settings"}, of("setting"))
	parts := view.Share(schema.GroupResource{Resource: "parts"}, of("part")).Index(func(part *object) []string { return []string{label(part, "of")} })
	bindings := view.Share(schema.GroupResource{Resource: "bindings"}, of("binding")).Index(func(binding *object) []string { return []string{label(binding, "user")} })
	setting := func(lookup *view.Lookup, user *object) string {
		if found, ok := settings.Get(lookup, user.GetNamespace(), label(user, "uses")); ok {
			return label(found, "value")
		}
		return ""
	}
	access := func(ctx context.Context, lookup *view.Lookup) (view.Visible, error) {
		who, _ := apirequest.UserFrom(ctx)
		if _, trusted := j.trusted.Load(who.GetName()); trusted || who.GetName() == "admin" {
			return nil, nil
		}
		var teams []string
		for _, binding := range bindings.Find(lookup, "", who.GetName()) {
			teams = append(teams, label(binding, "team"))
		}
		return func(l labels.Labels, _ fields.Fields) bool { return slices.Contains(teams, l.Get("team")) }, nil
	}
	joined := gadgets.View(j.t, apps.Group, j.config, func(c *gadgets.Config, _ *view.Writes) {
		c.Source, c.Joins, c.AccessJoined, c.AccessChanges, c.Convert = of("app"), []view.Join{settings, parts, bindings}, access, &j.changes, nil
		c.ConvertJoined = func(lookup *view.Lookup, app *object) (runtime.Object, error) {
			served, err := gadgets.Convert(app)
			hint := setting(lookup, app)
			for _, part := range parts.Find(lookup, app.GetNamespace(), app.GetName()) {
				hint += "+" + label(part, "value")
			}
			served.(*gadgets.Gadget).Spec.Hint = hint
			return served, err
		}
	})
	many := gadgets.ReadOnly(j.t, sandboxes.Group, gadgets.Config{
		Source: of("inventory"), Joins: []view.Join{settings, bindings}, AccessJoined: access, AccessChanges: &j.changes,
		ConvertMany: func(lookup *view.Lookup, inventory *object) (all []runtime.Object, _ error) {
			for _, name := range label(inventory, "has") {
				named := metav1.ObjectMeta{Namespace: "ns", Name: string(name), Labels: map[string]string{"team": label(inventory, "team")}}
				all = append(all, &gadgets.Gadget{ObjectMeta: named, Spec: gadgets.Spec{Hint: inventory.GetName() + setting(lookup, inventory)}})
			}
			return all, nil
		},
	})
	j.replicas[replica] = gadgets.Serve(j.t, joined, many)
}

func as(user string, config *restclient.Config) *restclient.Config {
	config = restclient.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.Header.Set("X-Remote-User", user)
			return next.RoundTrip(req)
		})
	})
	return config
}

func (j *joinedHost) client(replica int, user string, resource schema.GroupVersionResource) dynamic.ResourceInterface {
	return dynamic.NewForConfigOrDie(as(user, j.replicas[replica%2].Config)).Resource(resource).Namespace("ns")
}

func size(obj *object) int64 {
	value, _, _ := unstructured.NestedInt64(obj.Object, "spec", "size")
	return value
}

// describe has all that a served object takes from its sources.
func describe(served *object) string {
	hint, _, _ := unstructured.NestedString(served.Object, "spec", "hint")
	return fmt.Sprint(label(served, "team"), " ", size(served), " ", hint)
}

// expected converts the sources afresh, without package view.
func (j *joinedHost) expected(user string, resource schema.GroupVersionResource) map[string]string {
	list, err := j.widgets.List(j.t.Context(), metav1.ListOptions{})
	require.NoError(j.t, err)
	kinds := map[string][]*object{}
	settings, teams := map[string]string{}, map[string]bool{}
	for i := range list.Items {
		widget := &list.Items[i]
		kind := label(widget, "kind")
		kinds[kind] = append(kinds[kind], widget)
		if kind == "setting" {
			settings[widget.GetName()] = label(widget, "value")
		}
		if kind == "binding" && label(widget, "user") == user {
			teams[label(widget, "team")] = true
		}
	}
	all := map[string]string{}
	if resource == apps {
		for _, app := range kinds["app"] {
			hint := settings[label(app, "uses")]
			for _, part := range kinds["part"] {
				if label(part, "of") == app.GetName() {
					hint += "+" + label(part, "value")
				}
			}
			all[strings.TrimPrefix(app.GetName(), gadgets.Prefix)] = fmt.Sprint(label(app, "team"), " ", size(app), " ", hint)
		}
	} else {
		for _, inventory := range slices.Backward(kinds["inventory"]) {
			for _, name := range label(inventory, "has") {
				all[string(name)] = fmt.Sprint(label(inventory, "team"), " 0 ", inventory.GetName(), settings[label(inventory, "uses")])
			}
		}
	}
	if _, trusted := j.trusted.Load(user); !trusted && user != "admin" {
		maps.DeleteFunc(all, func(_, described string) bool { return !teams[strings.Split(described, " ")[0]] })
	}
	return all
}

// listed reads pages of two.
func (j *joinedHost) listed(client dynamic.ResourceInterface) (map[string]string, error) {
	all := map[string]string{}
	for page := (metav1.ListOptions{Limit: 2}); ; {
		list, err := client.List(j.t.Context(), page)
		if err != nil {
			return nil, err
		}
		for _, item := range list.Items {
			all[item.GetName()] = describe(&item)
		}
		if page.Continue = list.GetContinue(); page.Continue == "" {
			return all, nil
		}
	}
}

func (j *joinedHost) get(replica int, name string) *object {
	served, err := j.client(replica, "admin", apps).Get(j.t.Context(), name, metav1.GetOptions{})
	require.NoError(j.t, err)
	return served
}

func (j *joinedHost) grow(replica int, from *object) (*object, error) {
	next := from.DeepCopy()
	_ = unstructured.SetNestedField(next.Object, size(from)+1, "spec", "size")
	return j.client(replica, "admin", apps).Update(j.t.Context(), next, metav1.UpdateOptions{})
}

func TestAnyReplicaTellsACurrentResourceVersionFromAStaleOne(t *testing.T) {
	t.Parallel()
	j := startJoined(startStockHost(t))
	j.put("v-a", "kind=app,uses=s")
	for replica := range 4 {
		for what, change := range map[string]func(){
			"the source":      func() { j.put("v-a", fmt.Sprint("kind=app,uses=s,n=", replica)) },
			"a joined object": func() { j.put("s", fmt.Sprint("kind=setting,value=", replica)) },
			"an index":        func() { j.put(fmt.Sprint("p", replica), "kind=part,of=v-a") },
		} {
			stale := j.get(replica, "a")
			change()
			for via := range 2 {
				_, err := j.grow(via, stale)
				require.True(t, apierrors.IsConflict(err), "after a change of %s: %v", what, err)
				err = j.client(via, "admin", apps).Delete(t.Context(), "a", *metav1.NewRVDeletionPrecondition(stale.GetResourceVersion()))
				require.True(t, apierrors.IsConflict(err), "after a change of %s: %v", what, err)
			}
			current := j.get(replica, "a")
			j.put("other", fmt.Sprint("kind=setting,value=", replica))
			written, err := j.grow(replica+1, current)
			require.NoError(t, err)
			require.Equal(t, written, j.get(replica+1, "a"))
			_, err = j.grow(replica, written)
			require.NoError(t, err)
		}
	}
	require.NoError(t, j.client(0, "admin", apps).Delete(t.Context(), "a", *metav1.NewRVDeletionPrecondition(j.get(1, "a").GetResourceVersion())))
}

func TestResourceVersionsOfAJoinedViewAreOrderedAndOnlyOneReplicas(t *testing.T) {
	t.Parallel()
	j := startJoined(startHost(t))
	client := j.client(0, "admin", apps)
	j.put("v-a", "kind=app,uses=s")
	list, err := client.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	versions := []string{list.Items[0].GetResourceVersion(), list.GetResourceVersion()}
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

func TestAConsistentReadHasEveryWriteToEverySourceThoughTheirEventsAreLate(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	h.between.Store(new(middle(func(req *http.Request, source http.RoundTripper) (*http.Response, error) {
		response, err := source.RoundTrip(req)
		if err == nil && req.URL.Query().Has("watch") {
			response.Body = slowBody{response.Body}
		}
		return response, err
	})))
	j := startJoined(h)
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
	j := startJoined(startStockHost(t))
	j.put("v-a", "kind=app,uses=s")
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
