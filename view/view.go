// Package view serves a resource that is derived from something else: another
// resource, one of another API, or an inventory polled from outside. A View gives get, list,
// watch and table output, with selectors, pages, bookmarks and watch-list, and
// installs into a generic apiserver like any REST storage. A Writable takes writes too.
//
// A view holds every object that it serves, in a cache of its own, and 75 seconds
// of their history. It holds none that its Filter excludes. Each source says what
// it reads unasked, and what a consistent read means for it.
package view

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	apistorage "k8s.io/apiserver/pkg/storage"
	storeerrors "k8s.io/apiserver/pkg/storage/errors"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/stream"
	"github.com/freshet-io/freshet/internal/engine"
	"github.com/freshet-io/freshet/internal/engine/metrics"
)

// Source is where a view's objects of type S come from: FromAPI, FromStore,
// FromRegistry, FromListerWatcher or FromPoll.
type Source[S any] struct {
	open func(*mapper[S], *group.Group) (*origin, error)
}

// Config describes a view. The first four fields are required.
type Config[S any] struct {
	Source Source[S]
	// Resource names the view in errors, logs and metrics.
	Resource schema.GroupResource
	// New returns an empty object of the served type, and NewList an empty list.
	// Unstructured ones must have their kind set.
	New, NewList func() runtime.Object

	// Namespaced says that each object has a namespace. By default none has.
	Namespaced bool
	// Singular is the singular name in discovery. By default it is the lower-cased name of the served type.
	Singular string
	// Filter says which source objects belong to the view; by default, all. An
	// object that starts or stops passing it is ADDED or DELETED.
	Filter func(S) bool
	// Convert returns the served object; by default, the source object itself. The
	// view copies the result, and sets its resource version.
	//
	// Filter and Convert are called concurrently, and again for the same object.
	// They must depend on their argument alone, and leave it unchanged. A panic
	// in them, or in GetAttrs, counts as an error.
	Convert func(S) (runtime.Object, error)
	// GetAttrs returns the labels and fields of a served object. The default gives
	// its labels. The fields always include metadata.name and metadata.namespace;
	// the scheme must allow any other, through AddFieldLabelConversionFunc.
	GetAttrs apistorage.AttrFunc
	// Table makes kubectl's columns. The default has name and creation time.
	Table rest.TableConvertor

	// Rename maps names and namespaces, for any source but FromPoll. The view sets
	// them on what Convert returns. Source objects outside it are not in the view.
	Rename Rename
	// Access is called once for each request, and returns what its user may see, or
	// nil for everything. To that user any other object does not exist, by any verb.
	// Its error is the request's. A watch keeps the answer for as long as it lasts.
	Access func(context.Context) (Visible, error)
	// PrivateObjects gives each list and event plain objects of its own, for a copy
	// and an encoding of each. By default the object of a watch event is a wrapper:
	// it is a metav1.Object, but a test for the served type fails.
	PrivateObjects bool
	// HistoryBytes bounds the memory of the history. The default is 128 MiB.
	HistoryBytes int64
}

// View is read-only REST storage. It is safe for concurrent use. As with any
// resource in Freshet, list items must not be changed in place.
type View struct {
	shape
	origin  *origin
	cache   *engine.Engine
	running *group.Group
	// These two remove its gauges, and its counter.
	unpublish, release func()
}

var _ interface {
	rest.StorageWithReadiness
	rest.Getter
	rest.Lister
	rest.Watcher
	rest.Scoper
	rest.SingularNameProvider
} = (*View)(nil)

// New returns a view that fills in the background, and until then answers 429.
// The apiserver that it is installed in destroys it; otherwise the caller must.
func New[S any](config Config[S]) (*View, error) {
	m, err := newMapper(config)
	if err != nil {
		return nil, err
	}
	v := &View{shape: m.shape, running: group.New(), release: metrics.HoldView(m.resource)}
	v.origin, err = config.Source.open(m, v.running)
	if err != nil {
		v.running.Close()
		v.release()
		return nil, fmt.Errorf("the view of %s: %w", v.resource, err)
	}
	v.cache = engine.New(engine.Config{
		Source:         v.origin.source,
		Features:       v.origin.features,
		ResourcePrefix: v.origin.prefix,
		New:            v.blank,
		GetAttrs:       v.attrs,
		GroupResource:  v.resource,
		// A ledger holds the objects anyway.
		DecodedObjects: v.origin.ledger != nil,
		Upserts:        v.origin.ledger == nil,
		ReadThrough:    v.origin.api != nil,
		HideKeys:       config.Access != nil,
		PrivateObjects: config.PrivateObjects,
		SourceAge:      v.origin.age,
		HistoryBytes:   config.HistoryBytes,
	})
	v.unpublish = metrics.PublishView(v.resource, v.sample)
	return v, nil
}

func (v *View) sample() (s metrics.ViewSample) {
	s.Objects, s.Age = v.cache.Extent()
	s.Age = max(s.Age, v.origin.age())
	return s
}

// Destroy ends the view's watches, and stops reading its source. It is safe twice.
func (v *View) Destroy() {
	v.unpublish()
	v.cache.Close()
	v.running.Close()
	v.release()
}

// ReadinessCheck fails until the source has been read once.
func (v *View) ReadinessCheck() error { return v.cache.ReadinessCheck() }

// New implements rest.Storage.
func (v *View) New() runtime.Object { return v.blank() }

// NewList implements rest.Lister.
func (v *View) NewList() runtime.Object { return v.blankList() }

// NamespaceScoped implements rest.Scoper.
func (v *View) NamespaceScoped() bool { return v.namespaced }

// GetSingularName implements rest.SingularNameProvider.
func (v *View) GetSingularName() string { return v.singular }

// ConvertToTable implements rest.TableConvertor.
func (v *View) ConvertToTable(ctx context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	return v.table.ConvertToTable(ctx, obj, options)
}

// Get implements rest.Getter. It is a list pinned to the name, so the two agree.
func (v *View) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	if v.namespaced && apirequest.NamespaceValue(ctx) == "" {
		return nil, apierrors.NewBadRequest("a namespace is required")
	}
	pinned := &metainternal.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name)}
	if options != nil {
		pinned.ResourceVersion = options.ResourceVersion
	}
	list, err := v.List(ctx, pinned)
	if err != nil {
		return nil, err
	}
	items, err := meta.ExtractList(list)
	if err != nil || len(items) == 0 {
		return nil, cmp.Or[error](err, apierrors.NewNotFound(v.resource, name))
	}
	return items[0].DeepCopyObject(), nil
}

// List implements rest.Lister.
func (v *View) List(ctx context.Context, options *metainternal.ListOptions) (runtime.Object, error) {
	r, err := v.prepare(ctx, options, false)
	if err != nil {
		return nil, err
	}
	list := v.blankList()
	if err := v.cache.GetList(ctx, r.key, r.ListOptions, list); err != nil {
		return nil, storeerrors.InterpretListError(err, v.resource)
	}
	return list, nil
}

// Watch implements rest.Watcher.
func (v *View) Watch(ctx context.Context, options *metainternal.ListOptions) (watch.Interface, error) {
	r, err := v.prepare(ctx, options, true)
	if apierrors.IsResourceExpired(err) {
		return stream.Failed(ctx, err), nil // Clients look for this one in the stream.
	}
	if err != nil {
		return nil, err
	}
	return v.cache.Watch(ctx, r.key, r.ListOptions)
}
