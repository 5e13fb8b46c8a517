// Package view serves a resource that is derived from something else: another resource, a resource of another API, or
// an inventory that is polled from outside. A View gives get, list, watch and table output, with selectors, pages,
// bookmarks and watch-list. It installs into a generic apiserver like any REST storage. A Writable takes writes too.
// docs/views.md has a whole program.
//
// A view keeps every object that it serves in a cache of its own, with 75 seconds of history. It does not keep the
// objects that its Filter excludes. Each From function says which calls its source gets, and what a consistent read
// means for that source.
//
// A panic in any function that you give to a view counts as an error, and is logged with its stack.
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
	// Convert returns the served object. By default the source object itself is served. The view copies the result, and
	// sets its resource version. It also sets the UID (see function UID), unless Convert gives a UID that differs from the
	// source's.
	//
	// If Convert leaves the owner references or the finalizers nil, or generateName empty, they come from the source. The
	// source's owners are shown only in their own cluster and namespace: see Source.InSameCluster. To show no finalizers,
	// set an empty list. A view of an API shows "orphan" and "foregroundDeletion" even then, and only "orphan" if both
	// apply.
	//
	// An owner that Convert makes up counts only for the served object, and only while Convert gives it. Once a client or
	// the garbage collector has removed that reference, the view no longer shows it.
	//
	// Filter and Convert are called concurrently, and more than once for the same object. They must depend on their
	// argument alone, and must not change it.
	Convert func(S) (runtime.Object, error)
	// ConvertJoined replaces Convert for an object that also shows what it looks up in Joins. It is called again whenever
	// the answer to one of its look-ups changes. A nil result leaves the object out. The source must give Kubernetes
	// objects, even if it is a poll.
	ConvertJoined func(*Lookup, S) (runtime.Object, error)
	// ConvertMany replaces ConvertJoined for a source object that gives any number of served objects, each with its own
	// name. They get none of the source's metadata. Only the objects that differ after a change get events. Such a view
	// takes no writes.
	//
	// If two source objects give the same name, the source that sorts first by namespace and name wins, until it gives the
	// name up. If one result has a name twice, the first object wins. Each clash is logged, and counted in
	// freshet_view_source_errors_total.
	//
	// An object that moves to another source object is MODIFIED if the new source has it before the old source drops it.
	// Otherwise it is DELETED and then ADDED. It keeps its UID, which comes from its name and creation time unless you set
	// one.
	//
	// If a conversion fails, its objects are unknown. Lists, pages, new watches and gets of missing names then fail in the
	// source object's namespace, until the conversion works again. Access decides whose reads fail, by that namespace, the
	// source's labels, and the labels that all its last objects shared. SkipBadObjects drops the objects instead.
	//
	// Any source object may give any name, so with FromAPI a consistent get costs as much as a whole list. A read straight
	// after a change waits for that change's event.
	ConvertMany func(*Lookup, S) ([]runtime.Object, error)
	// AnyNamespace says that ConvertMany may give objects outside their source's namespace. A failed conversion then fails
	// the reads of every namespace. That also happens without AnyNamespace, once the view has met such an object or if the
	// source has no namespace. The control plane's get of a missing name fails in every namespace anyway, so that
	// the garbage collector deletes nothing.
	AnyNamespace bool
	// UID returns a served object's UID without converting the object, and overrides any UID that Convert sets. If it
	// returns an empty UID or the source's UID, the view derives one with function UID. It must depend on its argument
	// alone.
	//
	// Without it, the view cannot tell the UID of an object that cannot be converted. Garbage collection that involves the
	// object then waits until the object is mended or gone. The collector finds what is left over at its next start.
	UID func(S) types.UID
	// Joins has what ConvertJoined, ConvertMany and AccessJoined may look up. The view answers 429 until it has read them
	// all. A view with joins keeps its served objects decoded, beside the packed objects of each source. Metrics show its
	// own source as RESOURCE/source, unless that source is shared.
	Joins []Join
	// Revisions says where a view with joins gets its resource versions. The default is HostRevisions if all sources are
	// APIs at one address, or stores with one etcd configuration. Otherwise it is OwnRevisions.
	Revisions Revisions
	// GetAttrs returns the labels and fields of a served object. The default gives
	// its labels. The fields always include metadata.name and metadata.namespace;
	// the scheme must allow any other, through AddFieldLabelConversionFunc.
	GetAttrs apistorage.AttrFunc
	// CopiedLabels names the labels that Convert copies unchanged from the source object. With FromAPI, a consistent list
	// passes a selector on these labels down to the source, and so reads less metadata. If Convert changes one of these
	// labels, the object counts as one that cannot be converted.
	CopiedLabels []string
	// Table makes kubectl's columns. The default has name and creation time.
	Table rest.TableConvertor

	// Rename maps names and namespaces, for any source but FromPoll. The view sets the mapped name and namespace on
	// Convert's result. A source object that has no mapped name is not in the view. Without Rename, Convert must keep
	// both.
	Rename Rename
	// Access is called once for each request. It returns what the request's user may see, or nil for everything. For that
	// user, no other object exists, whatever the verb. If Access returns an error, the request fails with that error. A
	// watch keeps its answer until AccessChanges ends the watch.
	//
	// An object that cannot be converted is judged by its name, its namespace and its source's labels. If Visible allows
	// the object, the user's reads that cover it fail and name it, and the user can delete it. If Visible refuses it,
	// those reads work. If Visible asks for any other label or field, those reads fail without naming the object, and the
	// user cannot delete it.
	Access func(context.Context) (Visible, error)
	// AccessJoined replaces Access for an answer that follows from Joins. When the answer to one of its look-ups changes,
	// the user's watches get 410, and so do their reads from an earlier revision. It may be called again for one request,
	// if a look-up turns out to be outdated.
	//
	// With HostRevisions, a user whose access ends gets nothing that was written afterwards. While a source that it has
	// read is away, the consistent reads and the writes that depend on that source fail. With OwnRevisions, access follows
	// the events that have arrived, as Kubernetes' RBAC does. It stays as it was while its source is away, and after
	// MaxAge new requests get 503.
	AccessJoined func(context.Context, *Lookup) (Visible, error)
	// AccessChanges lets you tell the view that Access would now give another answer. Such a change has no revision at the
	// host, so the view has its own revisions. It still applies changes in the host's order, and its reads and writes wait
	// for their events.
	AccessChanges *AccessChanges
	// ControlPlane names the users who see every object, whatever Access and SkipBadObjects say. The garbage collector
	// must be among them: it takes a hidden owner for a deleted one, and deletes the dependents. Nil stands for
	// DefaultControlPlane, and an empty list for no one.
	//
	// Name only controller managers here. With FromAPI, they list and watch an object that cannot be converted as its
	// metadata alone, so that garbage collection goes on. They can change its owners and finalizers and, if UID is set,
	// get it.
	ControlPlane []string
	// SkipBadObjects leaves an object out if Convert fails on it, and counts and logs the failure. Clients other than the
	// control plane then take the object for deleted, and their pages have no remainingItemCount. By default, such an
	// object fails the reads that cover it, for the users who may see it.
	SkipBadObjects bool
	// MaxAge is how long a FromPoll or FromListerWatcher source may be away before consistent reads get 503. It also
	// applies to such sources in Joins, and to any source that AccessJoined reads. The default is five minutes, or twice
	// the sum of a poll's Every and Timeout if that is longer.
	//
	// A read at resourceVersion=0 gets the last state, however old. freshet_view_age_seconds has that age.
	MaxAge time.Duration
	// PrivateObjects gives each list its own copy of every item, which the caller may change.
	PrivateObjects bool
	// SharedEvents encodes each event once for all watchers. The event's object is then a wrapper: a metav1.Object, but
	// not of the served type. By default each watcher gets a plain object and encodes it. PrivateObjects overrides
	// SharedEvents.
	SharedEvents bool
	// HistoryBytes bounds the memory of the view's history. In a view with joins, the history of Source has the same
	// bound. The default is 128 MiB.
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

// New returns a view that fills in the background, and answers 429 until it is filled. The apiserver in which the view
// is installed destroys it. If it is not installed, the caller must call Destroy.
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

// Destroy ends the view's watches, and stops reading its source. It may be called more than once.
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
