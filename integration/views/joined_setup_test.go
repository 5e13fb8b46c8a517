package views

// This file has two replicas of a joined view and of a one-to-many view. All their sources are widgets, each kind under its own label.

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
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
	// With changes, both views have revisions of their own in any case. This says whether they keep the host's order.
	revisions view.Revisions
}

func startJoined(h *host) *joinedHost { return startJoinedWith(h, 0) }

func startJoinedWith(h *host, revisions view.Revisions) *joinedHost {
	j := &joinedHost{host: h, revisions: revisions}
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
		who, known := apirequest.UserFrom(ctx)
		if !known {
			return nil, apierrors.NewUnauthorized("the request has no user")
		}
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
		c.Revisions = j.revisions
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
		Source: of("inventory"), Joins: []view.Join{settings, bindings}, AccessJoined: access, AccessChanges: &j.changes, Revisions: j.revisions,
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
		return fixture.RoundTripper(func(req *http.Request) (*http.Response, error) {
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
