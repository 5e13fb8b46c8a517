package collector

// This file has the ways in which a view can be set up, and starts a world for each.

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/dynamic"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/view"
)

type object = unstructured.Unstructured

// place is where a view's source is.
type place string

const (
	sameCluster    place = "in the same cluster"
	undeclared     place = "in the same cluster, undeclared"
	otherNamespace place = "in another namespace"
	otherCluster   place = "in another cluster"
)

const (
	admin = "admin"
	// stranger is a collector of which the view has not been told.
	stranger = "stranger"
	// patchDelay lets an orphaning outlast the deletion of a source, so that a collector which is told too early does harm.
	patchDelay = 100 * time.Millisecond
)

// setup is what the author and the operator of a view have chosen.
type setup struct {
	Source place
	// Collector is its user. It is system:kube-controller-manager if empty.
	Collector string
	// MakesUIDs has Convert make them up. CopiesOwners has it copy the source's, and Back the served ones.
	MakesUIDs, CopiesOwners bool
	// DeclaresUIDs sets Config.UID, and DeclaresCollectors sets Writes.Collectors.
	DeclaresUIDs, DeclaresCollectors bool
	// Joined has the view look into a quiet source, so its events wait for that. Restricted hides every object from all but admin.
	Joined, Restricted, SkipsBad bool
	// HidesDeleting filters out the objects that are being deleted.
	HidesDeleting bool

	// adjust, unless nil, has the last word.
	adjust func(*gadgets.Config, *view.Writes, view.API)
}

func (s setup) uidOf(widget *object) types.UID {
	if s.MakesUIDs {
		return "made-" + widget.GetUID()
	}
	return ""
}

func (s setup) convert(widget *object) (runtime.Object, error) {
	served, err := gadgets.Convert(widget)
	if err != nil {
		return nil, err
	}
	served.(*gadgets.Gadget).UID = s.uidOf(widget)
	if s.CopiesOwners {
		served.(*gadgets.Gadget).OwnerReferences = widget.GetOwnerReferences()
	}
	return served, nil
}

func (s setup) back(served runtime.Object, widget *object) (*object, error) {
	widget, err := gadgets.Back(served, widget)
	if s.CopiesOwners {
		widget.SetOwnerReferences(served.(*gadgets.Gadget).OwnerReferences)
	}
	return widget, err
}

func onlyAdmin(ctx context.Context) (view.Visible, error) {
	if who, _ := apirequest.UserFrom(ctx); who.GetName() == admin {
		return nil, nil
	}
	return func(labels.Labels, fields.Fields) bool { return false }, nil
}

func (s setup) configure(api view.API, c *gadgets.Config, w *view.Writes) {
	api.SameCluster = s.Source == sameCluster || s.Source == otherNamespace
	c.Source, c.Convert, c.SkipBadObjects, w.Back = view.FromAPI(api), s.convert, s.SkipsBad, s.back
	c.Filter = func(widget *object) bool {
		return widget.GetLabels()["hidden"] == "" && (!s.HidesDeleting || widget.GetDeletionTimestamp() == nil)
	}
	if s.Source == otherNamespace {
		c.Rename.Namespace = view.Prefix(behind)
	}
	if s.Joined {
		quiet := api
		quiet.LabelSelector = "part-of"
		parts := view.Share(schema.GroupResource{Resource: "parts"}, view.FromAPI(quiet)).IndexByLabel("part-of")
		c.Convert, c.Joins = nil, []view.Join{parts}
		c.ConvertJoined = func(lookup *view.Lookup, widget *object) (runtime.Object, error) {
			parts.Names(lookup, widget.GetNamespace(), widget.GetName())
			return s.convert(widget)
		}
	}
	if s.Restricted {
		c.Access = onlyAdmin
	}
	if s.Collector != "" && s.Collector != stranger {
		c.ControlPlane = []string{s.Collector}
	}
	if s.DeclaresUIDs {
		c.UID = s.uidOf
	}
	if s.DeclaresCollectors {
		w.Collectors = view.OnBothSides
	}
	if s.adjust != nil {
		s.adjust(c, w, api)
	}
}

// behind starts the name of a source's namespace, if that is another.
const behind = "behind-"

// newWorld has neither gadgets nor collectors yet.
func (f fleet) newWorld(t *testing.T, resource schema.GroupVersionResource, user string) *world {
	w := &world{t: t, resource: resource, namespace: strings.ToLower(rand.Text())}
	w.front = &aggregator{host: backendOf(t, f.home.config), group: resource.Group}
	client := dynamic.NewForConfigOrDie(w.front.client(admin, 0))
	w.gadgets[served] = client.Resource(resource).Namespace(w.namespace)
	w.things[served] = client.Resource(rig.Widgets).Namespace(w.namespace)
	w.gadgets[source], w.things[source] = w.gadgets[served], w.things[served]
	home := &collector{t: t, config: w.front.client(user, patchDelay), namespace: w.namespace, resources: []schema.GroupVersionResource{rig.Widgets, resource}}
	w.collectors = [2]*collector{home, home}
	return w
}

// startTwin stores its gadgets, so each is its own source.
func (f fleet) startTwin(t *testing.T) *world {
	w := f.newWorld(t, stored, user.KubeControllerManager)
	w.serve = func() backend { return backendOf(t, f.twins.Config) }
	w.start()
	return w
}

func (f fleet) startView(t *testing.T, s setup) *world {
	w := f.newWorld(t, viewed, cmp.Or(s.Collector, user.KubeControllerManager))
	api := view.API{Config: f.home.config, Resource: rig.Widgets, Namespace: w.namespace}
	config := w.collectors[served].config
	switch s.Source {
	case otherNamespace:
		api.Namespace = behind + w.namespace
	case otherCluster:
		api.Config = f.remote.config
		config = (&aggregator{host: backendOf(t, f.remote.config)}).client("", patchDelay)
	}
	if s.Source == otherNamespace || s.Source == otherCluster {
		w.collectors[source] = &collector{t: t, config: config, namespace: api.Namespace, resources: []schema.GroupVersionResource{rig.Widgets}}
	}
	w.things[source] = dynamic.NewForConfigOrDie(api.Config).Resource(rig.Widgets).Namespace(api.Namespace)
	w.gadgets[source] = w.things[source]

	stop := func() {}
	w.serve = func() backend {
		stop()
		server := gadgets.Serve(t, gadgets.View(t, viewed.Group, nil, func(c *gadgets.Config, writes *view.Writes) { s.configure(api, c, writes) }))
		stop = server.Stop
		return backendOf(t, server.Config)
	}
	w.start()
	return w
}
