// Package views tests views of a real API, which is in the test's process.
package views

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apiextensions-apiserver/pkg/crdserverscheme"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/client-go/dynamic"
	restclient "k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/freshettest"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

func TestMain(m *testing.M) {
	fixture.Quiet()
	m.Run()
}

type (
	object  = unstructured.Unstructured
	options = metainternal.ListOptions
)

var version = schema.GroupVersion{Group: "view.example.com", Version: "v1"}

// host has widgets. The view shows "v-NAME" as the gadget NAME, unless it has the label "hidden".
type host struct {
	t *testing.T
	// etcd is nil for a stock host.
	etcd    *freshettest.Etcd
	etcdURL string
	config  *restclient.Config
	widgets dynamic.ResourceInterface
	// before, unless nil, sees each request of a view, and returns what to do after it.
	before atomic.Pointer[func(*http.Request) func()]
	// between, unless nil, stands between the views and the source.
	between atomic.Pointer[middle]

	// These three, if set, change the views that are opened from then on.
	adjust        func(*view.Config[*object])
	fieldSelector string
	copiedLabels  []string
}

func startHost(t *testing.T, opts ...freshettest.Option) *host {
	h := &host{t: t, etcd: freshettest.StartEtcd(t, opts...)}
	h.etcdURL = h.etcd.URL()
	h.config = h.etcd.StartServer(t, freshettest.ReadCRDs(t, rig.Path("testdata", "crd.yaml"))...)
	h.widgets = dynamic.NewForConfigOrDie(h.config).Resource(rig.Widgets).Namespace("ns")
	return h
}

// middle answers a request, with or without the source.
type middle func(req *http.Request, source http.RoundTripper) (*http.Response, error)

type spy struct {
	next http.RoundTripper
	host *host
}

func (s spy) RoundTrip(req *http.Request) (*http.Response, error) {
	if before := s.host.before.Load(); before != nil {
		defer (*before)(req)()
	}
	if between := s.host.between.Load(); between != nil {
		return (*between)(req, s.next)
	}
	return s.next.RoundTrip(req)
}

// record returns what gives the queries of the views' requests from now on.
func (h *host) record() (queries func() []url.Values) {
	var mu sync.Mutex
	var all []url.Values
	h.before.Store(new(func(req *http.Request) func() {
		mu.Lock()
		defer mu.Unlock()
		all = append(all, req.URL.Query())
		return func() {}
	}))
	return func() []url.Values {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(all)
	}
}

// put creates or relabels a widget at the source.
func (h *host) put(name, withLabels string) {
	widget := rig.Widget(name)
	widget.SetLabels(fixture.Pod("", withLabels).Labels)
	if old, err := h.widgets.Get(h.t.Context(), name, metav1.GetOptions{}); err == nil {
		old.SetLabels(widget.GetLabels())
		_, err = h.widgets.Update(h.t.Context(), old, metav1.UpdateOptions{})
		require.NoError(h.t, err)
		return
	}
	_, err := h.widgets.Create(h.t.Context(), widget, metav1.CreateOptions{})
	require.NoError(h.t, err)
}

func gadget(name, withLabels string) *object {
	g := &object{}
	g.SetGroupVersionKind(version.WithKind("Gadget"))
	g.SetNamespace("ns")
	g.SetName(name)
	g.SetLabels(fixture.Pod("", withLabels).Labels)
	return g
}

// replica is one server's view, as one user reads it.
type replica struct {
	*view.Writable
	t    *testing.T
	ctx  context.Context
	name string
}

// spied returns the config for a client whose requests pass before and between.
func (h *host) spied() *restclient.Config {
	config := restclient.CopyConfig(h.config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return spy{next, h} })
	return config
}

func (h *host) open(selector string) replica {
	name := strings.ToLower(path.Base(fixture.Unique(h.t)))
	config := view.Config[*object]{
		Source:   view.FromAPI(view.API{Config: h.spied(), Resource: rig.Widgets, LabelSelector: selector, FieldSelector: h.fieldSelector}),
		Resource: version.WithResource(name[max(0, len(name)-40):]).GroupResource(), Namespaced: true,
		New:     func() runtime.Object { return gadget("", "") },
		NewList: func() runtime.Object { return &unstructured.UnstructuredList{} },
		Rename:  view.Rename{Name: view.Prefix("v-")}, CopiedLabels: h.copiedLabels,
		Filter: func(widget *object) bool { return widget.GetLabels()["hidden"] == "" },
		Convert: func(widget *object) (runtime.Object, error) {
			if widget.GetLabels()["poison"] != "" {
				return nil, errors.New("poison")
			}
			g := gadget("", "")
			g.SetLabels(widget.GetLabels())
			g.SetFinalizers(widget.GetFinalizers())
			return g, nil
		},
		Access: func(ctx context.Context) (view.Visible, error) {
			who, known := apirequest.UserFrom(ctx)
			if !known {
				return nil, nil
			}
			return func(l labels.Labels, _ fields.Fields) bool { return l.Get("owner") == who.GetName() }, nil
		},
	}
	if h.adjust != nil {
		h.adjust(&config)
	}
	v, err := view.NewWritable(config, view.Writes{Strategy: strategy{crdserverscheme.NewUnstructuredObjectTyper(), names.SimpleNameGenerator}, Back: back})
	require.NoError(h.t, err)
	h.t.Cleanup(v.Destroy)
	fixture.Eventually(h.t, "the view is ready", func() bool { return v.ReadinessCheck() == nil })
	ctx := apirequest.WithRequestInfo(apirequest.WithNamespace(h.t.Context(), "ns"), &apirequest.RequestInfo{APIGroup: version.Group, APIVersion: "v1"})
	return replica{v, h.t, ctx, name[max(0, len(name)-40):]}
}

func back(g runtime.Object, widget *object) (*object, error) {
	widget = cmp.Or(widget, rig.Widget(""))
	widget.SetLabels(g.(*object).GetLabels())
	widget.SetFinalizers(g.(*object).GetFinalizers())
	if size := widget.GetLabels()["size"]; size != "" {
		widget.Object["spec"] = size // The source refuses this.
	}
	return widget, nil
}

// strategy refuses the label "invalid".
type strategy struct {
	runtime.ObjectTyper
	names.NameGenerator
}

func (strategy) NamespaceScoped() bool                                            { return true }
func (strategy) AllowCreateOnUpdate(context.Context) bool                         { return false }
func (strategy) AllowUnconditionalUpdate(context.Context) bool                    { return false }
func (strategy) Canonicalize(runtime.Object)                                      {}
func (strategy) PrepareForCreate(context.Context, runtime.Object)                 {}
func (strategy) PrepareForUpdate(_ context.Context, _, _ runtime.Object)          {}
func (strategy) WarningsOnCreate(context.Context, runtime.Object) []string        { return nil }
func (strategy) WarningsOnUpdate(_ context.Context, _, _ runtime.Object) []string { return nil }

func (s strategy) ValidateUpdate(ctx context.Context, obj, _ runtime.Object) field.ErrorList {
	return s.Validate(ctx, obj)
}

func (strategy) Validate(_ context.Context, obj runtime.Object) field.ErrorList {
	if obj.(*object).GetLabels()["invalid"] != "" {
		return field.ErrorList{field.Forbidden(field.NewPath("metadata", "labels"), "invalid")}
	}
	return nil
}

func (r replica) as(name string) replica {
	r.ctx = apirequest.WithUser(r.ctx, &user.DefaultInfo{Name: name})
	return r
}

func (r replica) create(name, withLabels string) error {
	_, err := r.Create(r.ctx, gadget(name, withLabels), nil, nil)
	return err
}

func (r replica) get(name string) (*object, error) {
	obj, err := r.Get(r.ctx, name, &metav1.GetOptions{})
	found, _ := obj.(*object)
	return found, err
}

// patch changes the current object, as the patch handler does.
func (r replica) patch(name string, change func(*object)) error {
	info := rest.DefaultUpdatedObjectInfo(nil, func(_ context.Context, _, old runtime.Object) (runtime.Object, error) {
		next := old.DeepCopyObject().(*object)
		change(next)
		return next, nil
	})
	_, _, err := r.Update(r.ctx, name, info, nil, nil, false, nil)
	return err
}

func (r replica) relabel(name, withLabels string) error {
	return r.patch(name, func(g *object) { g.SetLabels(fixture.Pod("", withLabels).Labels) })
}

func (r replica) remove(name string) error {
	_, _, err := r.Delete(r.ctx, name, nil, nil)
	return err
}

func (r replica) list(opts options) *unstructured.UnstructuredList {
	r.t.Helper()
	list, err := r.List(r.ctx, &opts)
	require.NoError(r.t, err)
	return list.(*unstructured.UnstructuredList)
}

func namesIn(list *unstructured.UnstructuredList) (all []string) {
	for _, item := range list.Items {
		all = append(all, item.GetName())
	}
	return all
}

func (r replica) watch(opts options) watch.Interface {
	w, err := r.Watch(r.ctx, &opts)
	require.NoError(r.t, err)
	r.t.Cleanup(w.Stop)
	return w
}

var watchList = options{SendInitialEvents: new(true), AllowWatchBookmarks: true, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan}

func requireReason(t *testing.T, want metav1.StatusReason, err error) {
	t.Helper()
	require.Equal(t, want, apierrors.ReasonForError(err), "%v", err)
}
