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
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/registry/rest"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/view/internal/api"
	"github.com/freshet-io/freshet/view/internal/collector"
	"github.com/freshet-io/freshet/view/internal/read"
	"github.com/freshet-io/freshet/view/internal/source"
)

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
	// view copies the result, and sets its resource version. It also sets the UID,
	// unless Convert gives one that is not the source's. Owner references and
	// finalizers that are left nil, and an empty generateName, come from the source.
	// The source's owners are shown only in their own cluster and namespace: see Source.InSameCluster.
	//
	// Filter and Convert are called concurrently, and again for the same object.
	// They must depend on their argument alone, and leave it unchanged. A panic
	// in them, or in GetAttrs, counts as an error.
	Convert func(S) (runtime.Object, error)
	// ConvertJoined is Convert for an object that also shows what it looks up in Joins. It is
	// called again whenever any of that changes. A nil result leaves the object out.
	ConvertJoined func(*Lookup, S) (runtime.Object, error)
	// ConvertMany is ConvertJoined for a source object that gives any number of served ones, with names of their
	// own. They take none of its metadata. Of two that have one name, that of the source which sorts first is served.
	ConvertMany func(*Lookup, S) ([]runtime.Object, error)
	// AnyNamespace says that ConvertMany may give objects outside their source's namespace. A conversion that fails then
	// fails the reads of every namespace. It does so anyway once the view has met such an object, or if the source has no namespace.
	AnyNamespace bool
	// UID gives a served object's UID in Convert's place, also for one that cannot be converted. An empty result, or the source's
	// UID, stands for that of function UID. Without it the view cannot tell such an object's UID, so garbage collection
	// that involves the object waits until that is mended or gone. It must depend on its argument alone.
	UID func(S) types.UID
	// Joins has what ConvertJoined, ConvertMany and AccessJoined may look up. The view is not ready until it has read them all.
	// Its served objects stay decoded, beside the packed objects of each source.
	Joins []Join
	// Revisions says whose revisions a view with any of those functions has. By default it has the
	// host's if all its sources are APIs at one address, or stores on one etcd, and otherwise its own.
	Revisions Revisions
	// GetAttrs returns the labels and fields of a served object. The default gives
	// its labels. The fields always include metadata.name and metadata.namespace;
	// the scheme must allow any other, through AddFieldLabelConversionFunc.
	GetAttrs apistorage.AttrFunc
	// CopiedLabels names the labels that each served object has just as its source has them. For FromAPI, a consistent
	// list passes its selector on those down, where it would otherwise read the metadata of all objects.
	// An object for which that does not hold then counts as one that cannot be converted.
	CopiedLabels []string
	// Table makes kubectl's columns. The default has name and creation time.
	Table rest.TableConvertor

	// Rename maps names and namespaces, for any source but FromPoll. The view sets
	// them on what Convert returns. Source objects outside it are not in the view.
	Rename Rename
	// Access is called once for each request, and returns what its user may see, or
	// nil for everything. To that user any other object does not exist, by any verb.
	// Its error is the request's. A watch keeps the answer, until AccessChanges ends it.
	Access func(context.Context) (Visible, error)
	// AccessJoined is Access for an answer that follows from Joins. Once anything that it has looked
	// up changes, that user's watches get 410, and so do their reads from an earlier revision.
	// It may be called again for one request, if what it has looked up turns out to be outdated.
	AccessJoined func(context.Context, *Lookup) (Visible, error)
	// AccessChanges, unless nil, is how the author says that Access would now answer otherwise.
	// Such a change has no revision at the host, so the view has OwnRevisions, though in the host's order.
	AccessChanges *AccessChanges
	// ControlPlane names the users who see every object, whatever Access and SkipBadObjects say.
	// The garbage collector takes a hidden owner for a deleted one, and deletes its
	// dependents. Name only controller managers here: they get an object that cannot be
	// converted as its metadata alone. Nil stands for DefaultControlPlane, and an empty list for no one.
	ControlPlane []string
	// SkipBadObjects leaves an object out if Convert fails on it, and counts and logs
	// that. Clients other than the control plane then take it for deleted. By default
	// it fails the reads that cover it, for the users who may see it.
	SkipBadObjects bool
	// MaxAge bounds how old the answer to a consistent read may be, for FromPoll and
	// FromListerWatcher, also in Joins, and how old what AccessJoined looks up may be. The default is five minutes, or twice a poll's Every and
	// Timeout if that is longer.
	MaxAge time.Duration
	// PrivateObjects gives each list items of its own, for a copy of each.
	PrivateObjects bool
	// SharedEvents has each event encoded once for all watchers. Its object is then a
	// wrapper: a metav1.Object, but not of the served type. PrivateObjects overrides it.
	SharedEvents bool
	// HistoryBytes bounds the memory of the history, and again that of the first source of a view with joins. The default is 128 MiB.
	HistoryBytes int64
}

// View is read-only REST storage. It is safe for concurrent use. As with any
// resource in Freshet, list items must not be changed in place.
type View struct {
	served   *source.Served
	singular string
	table    rest.TableConvertor
	running  *group.Group
	pipeline pipeline
	reader   *read.Reader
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
func New[S any](config Config[S]) (*View, error) { return newView(config, nil) }

// newView takes a writer only for a Writable.
func newView[S any](config Config[S], writer *api.Writer) (*View, error) {
	m, err := newMapper(config)
	if err != nil {
		return nil, err
	}
	kind := cmp.Or(config.New().GetObjectKind().GroupVersionKind().Kind, m.Type.Elem().Name())
	v := &View{
		served:   m.Served,
		singular: cmp.Or(config.Singular, strings.ToLower(kind)),
		table:    cmp.Or(config.Table, rest.NewDefaultTableConvertor(config.Resource)),
		running:  group.New(),
	}
	p := &v.pipeline
	m.Metrics = monitor.OpenView(config.Resource, p.age)
	if *p, err = openPipeline(&config, m, writer, v.running); err != nil {
		v.running.Close()
		m.Metrics.Close()
		return nil, fmt.Errorf("the view of %s: %w", config.Resource, err)
	}
	server := p.cached.ServerConfig(m.Served)
	server.Cache.HistoryBytes = config.HistoryBytes
	server.PrivateItems = config.PrivateObjects
	server.PlainEvents = config.PrivateObjects || !config.SharedEvents
	p.start(server, v.running)
	v.reader = &read.Reader{
		Served: m.Served, NewList: config.NewList, Source: p.cached, Engine: p.engine, Access: config.accessPolicy(p.engine),
		Absences: collector.NewAbsences(config.Resource, p.cached.Opened, p.engine, config.maxLagOfGet(m.Served)),
	}
	return v, nil
}

// maxLagOfGet returns how far a get can be behind the source, or nil if a get has every earlier write.
func (c *Config[S]) maxLagOfGet(served *source.Served) *time.Duration {
	if c.Source.maxLag == nil || c.Source.looksUp && c.ConvertMany == nil {
		return nil
	}
	return new(c.Source.maxLag(served))
}

// newMapper checks a config.
func newMapper[S any](c Config[S]) (*source.Mapper[S], error) {
	if c.Source.open == nil || c.Resource.Resource == "" || c.New == nil || c.NewList == nil {
		return nil, errors.New("a view needs Source, Resource, New and NewList")
	}
	isHalf := func(m Mapping) bool { return (m.ToView == nil) != (m.ToSource == nil) }
	if isHalf(c.Rename.Name) || isHalf(c.Rename.Namespace) || c.HistoryBytes < 0 || c.MaxAge < 0 {
		return nil, fmt.Errorf("the view of %s needs both functions of each Mapping, and no negative HistoryBytes or MaxAge", c.Resource)
	}
	if _, err := meta.Accessor(c.New()); err != nil || !meta.IsListType(c.NewList()) {
		return nil, fmt.Errorf("the view of %s needs New to return an object with metadata, and NewList a list", c.Resource)
	}
	if err := c.checkJoins(); err != nil {
		return nil, fmt.Errorf("the view of %s %w", c.Resource, err)
	}
	m := &source.Mapper[S]{Filter: c.Filter, UID: c.UID, Convert: c.Convert, Type: reflect.TypeOf(c.New())}
	verbatim := c.Convert == nil && c.ConvertJoined == nil && c.ConvertMany == nil
	if verbatim {
		if !m.Type.AssignableTo(reflect.TypeFor[S]()) {
			return nil, fmt.Errorf("the view of %s needs Convert, to make a %s of a %s", c.Resource, m.Type, reflect.TypeFor[S]())
		}
		m.Convert = identity[S]
	}
	m.Served = &source.Served{
		Resource:       c.Resource,
		Namespaced:     c.Namespaced,
		New:            c.New,
		Attrs:          source.WithNames(c.GetAttrs),
		Rename:         c.Rename.internal(),
		SameCluster:    c.Source.sameCluster,
		KnowsUIDs:      c.UID != nil || verbatim,
		SkipBadObjects: c.SkipBadObjects,
		MaxAge:         c.MaxAge,
		CopiedLabels:   slices.Clone(c.CopiedLabels),
		Restricted:     c.Access != nil || c.AccessJoined != nil,
	}
	return m, nil
}

// Destroy ends the view's watches, and stops reading its source. It is safe twice.
func (v *View) Destroy() {
	v.pipeline.cached.Server.Close()
	v.running.Close()
}

// ReadinessCheck fails until each source has been read once.
func (v *View) ReadinessCheck() error {
	if engine := v.pipeline.engine; engine != nil && engine.Ready() != nil {
		return apistorage.ErrStorageNotReady
	}
	return v.pipeline.cached.Server.ReadinessCheck()
}

// Get implements rest.Getter.
func (v *View) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	return v.reader.Get(ctx, name, options)
}

// List implements rest.Lister.
func (v *View) List(ctx context.Context, options *metainternal.ListOptions) (runtime.Object, error) {
	return v.reader.List(ctx, options)
}

// Watch implements rest.Watcher.
func (v *View) Watch(ctx context.Context, options *metainternal.ListOptions) (watch.Interface, error) {
	return v.reader.Watch(ctx, options)
}

// New implements rest.Storage.
func (v *View) New() runtime.Object { return v.served.New() }

// NewList implements rest.Lister.
func (v *View) NewList() runtime.Object { return v.reader.NewList() }

// NamespaceScoped implements rest.Scoper.
func (v *View) NamespaceScoped() bool { return v.served.Namespaced }

// GetSingularName implements rest.SingularNameProvider.
func (v *View) GetSingularName() string { return v.singular }

// ConvertToTable implements rest.TableConvertor.
func (v *View) ConvertToTable(ctx context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	return v.table.ConvertToTable(ctx, obj, options)
}
