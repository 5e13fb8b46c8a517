package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/storage"
)

// Served describes the served resource, with its defaults filled in. It never changes.
type Served struct {
	Resource   schema.GroupResource
	Namespaced bool
	New        func() runtime.Object
	Attrs      apistorage.AttrFunc
	Rename     Rename
	// These three have the meaning that they have in view.Config.
	SkipBadObjects bool
	MaxAge         time.Duration
	CopiedLabels   []string
	// SameCluster says that the source is in the cluster which serves the view.
	SameCluster bool
	// KnowsUIDs says that an object's UID can be told without converting the object.
	KnowsUIDs bool
	// Restricted says that some users may not see every object.
	Restricted bool
	// Verbatim is for a source that conversions read. Its objects keep their type and their metadata.
	Verbatim bool
	Metrics  *monitor.Recorder
}

// AgeLimit is MaxAge, with its default for a source of that cycle.
func (s *Served) AgeLimit(cycle time.Duration) time.Duration {
	const usual = 5 * time.Minute
	return cmp.Or(s.MaxAge, max(usual, 2*cycle))
}

// Report counts and returns an error of the source, unless the caller has given up.
func (s *Served) Report(ctx context.Context, err error) error {
	if err != nil && ctx.Err() == nil {
		s.Metrics.SourceFailed(err)
	}
	return err
}

// Mapper turns source objects into served ones. It never changes, so any
// goroutine may use it.
//
// Invariant: each object that it returns is a copy of the served type, with a
// name and a namespace that fit the view.
type Mapper[S any] struct {
	*Served
	// Hook, unless nil, returns a stored object as its registry shows it. ServeAt calls it first.
	Hook func(runtime.Object) runtime.Object
	// Filter and UID may be nil.
	Filter  func(S) bool
	UID     func(S) types.UID
	Convert func(S) (runtime.Object, error)
	// Type is that of the served objects.
	Type reflect.Type
}

// WithNames adds the fields by which a read is pinned to one object.
func WithNames(attrs apistorage.AttrFunc) apistorage.AttrFunc {
	if attrs == nil {
		return apistorage.DefaultNamespaceScopedAttr
	}
	return func(obj runtime.Object) (_ labels.Set, _ fields.Set, err error) {
		defer corrupt.Recover(IDOf(MetadataOf(obj)).String(), &err)
		theirLabels, theirFields, theirErr := attrs(obj)
		_, names, err := apistorage.DefaultNamespaceScopedAttr(obj)
		if theirErr != nil {
			klog.ErrorS(theirErr, "The attributes of a view's object cannot be read", "object", names)
		}
		all := fields.Set{}
		maps.Copy(all, theirFields)
		maps.Copy(all, names)
		return theirLabels, all, errors.Join(theirErr, err)
	}
}

// ServedID returns the name that a source object has in the view, or false if it has none.
func (m *Mapper[S]) ServedID(source types.NamespacedName) (types.NamespacedName, bool) {
	if m.Rename.IsZero() {
		return source, true
	}
	id, ok := m.Rename.toView(source)
	return id, ok && m.Namespaced == (id.Namespace != "")
}

// Serve returns a copy of the served object, and its key. The object is nil if
// the filter excludes it. id is its name in the view, if that is known already.
func (m *Mapper[S]) Serve(prefix string, source S, id types.NamespacedName) (key string, obj runtime.Object, err error) {
	defer corrupt.Recover(describe(source, id), &err)
	if m.Filter != nil && !m.Filter(source) {
		return "", nil, nil
	}
	converted, err := m.Convert(source)
	if errors.Is(err, ErrExcluded) {
		return "", nil, nil
	}
	if err == nil {
		obj, err = m.copyOf(converted, id)
	}
	if err != nil {
		return "", nil, err
	}
	served := MetadataOf(obj)
	if !m.Verbatim {
		m.complete(served, source)
	}
	return Key(prefix, IDOf(served)), obj, nil
}

// ErrExcluded from Convert has the effect of Filter.
var ErrExcluded = errors.New("the object is not in the view")

// copyOf checks a result of the author's.
func (m *Mapper[S]) copyOf(converted runtime.Object, id types.NamespacedName) (runtime.Object, error) {
	if _, ok := metadataIn(converted); m.Verbatim && !ok {
		return nil, fmt.Errorf("%T(%[1]v) has no metadata", converted)
	}
	if !m.Verbatim && (reflect.TypeOf(converted) != m.Type || reflect.ValueOf(converted).IsNil()) {
		return nil, fmt.Errorf("the result is no %s, but %T(%[2]v)", m.Type, converted)
	}
	obj := converted.DeepCopyObject()
	served := MetadataOf(obj)
	if !m.Rename.IsZero() {
		served.SetNamespace(id.Namespace)
		served.SetName(id.Name)
	}
	namespace, name := served.GetNamespace(), served.GetName()
	if !IsName(name) || !IsNamespace(namespace) || !m.Verbatim && m.Namespaced != (namespace != "") {
		return nil, fmt.Errorf("name %q and namespace %q do not fit a view with Namespaced=%t", name, namespace, m.Namespaced)
	}
	return obj, nil
}

// ServeMany is Serve for a source object that gives any number. Those get none of its metadata, as they may move to another.
func (m *Mapper[S]) ServeMany(prefix string, obj runtime.Object, convert func(S) ([]runtime.Object, error)) (items []storage.Item, err error) {
	original := MetadataOf(obj)
	defer corrupt.Recover(IDOf(original).String(), &err)
	source, err := m.typed(obj)
	if err != nil || m.Filter != nil && !m.Filter(source) {
		return nil, err
	}
	all, err := convert(source)
	if err != nil {
		return nil, err
	}
	for _, converted := range all {
		served, err := m.copyOf(converted, types.NamespacedName{})
		if err != nil {
			return nil, err
		}
		metadata := MetadataOf(served)
		if uid := metadata.GetUID(); uid == "" || uid == original.GetUID() {
			metadata.SetUID(m.uidByName(metadata))
		}
		m.hideForeignOwners(metadata, original)
		items = append(items, storage.Item{Stamp: storage.Stamp{Key: Key(prefix, IDOf(metadata))}, Object: served})
	}
	return items, nil
}

func (m *Mapper[S]) typed(obj runtime.Object) (S, error) {
	source, ok := obj.(S)
	if !ok {
		return source, fmt.Errorf("the source has a %T, not a %s", obj, reflect.TypeFor[S]())
	}
	return source, nil
}

// metadataIn reports false for a source that is no Kubernetes object, or is nil.
func metadataIn[S any](source S) (metav1.Object, bool) {
	metadata, ok := any(source).(metav1.Object)
	value := reflect.ValueOf(source)
	return metadata, ok && (value.Kind() != reflect.Pointer || !value.IsNil())
}

// Includes reports whether a source object has a name in the view, and passes the filter.
// One on which the filter panics is included, so that its conversion makes the bad item.
// So is one that is being deleted: a writable view may have to show it, or to remove its own finalizer.
func (m *Mapper[S]) Includes(source S) bool {
	if metadata, ok := metadataIn(source); ok {
		if _, named := m.ServedID(IDOf(metadata)); !named {
			return false
		}
		if metadata.GetDeletionTimestamp() != nil {
			return true
		}
	}
	if m.Filter == nil {
		return true
	}
	passes, err := corrupt.Guard(describe(source, types.NamespacedName{}), func() (bool, error) { return m.Filter(source), nil })
	return passes || err != nil
}

// MayExclude reports whether a source object can have a name in the view, and still be left out.
func (m *Mapper[S]) MayExclude() bool { return m.Filter != nil }

// describe names a source object for the log, as well as it can.
func describe[S any](source S, id types.NamespacedName) string {
	if id.Name != "" {
		return id.String()
	}
	if named, ok := metadataIn(source); ok {
		return IDOf(named).String()
	}
	return "an item of a poll"
}

// Admit is for an item on its way to a cache. It logs a bad item, of which a
// restricted reader is told no details, and counts one that readers skip.
func (s *Served) Admit(item storage.Item) storage.Item {
	switch {
	case item.Err == nil:
	case s.SkipBadObjects:
		s.Metrics.SourceFailed(item.Err)
	default:
		klog.ErrorS(monitor.ForLog(item.Err), "An object cannot be read", "resource", s.Resource, "key", item.Key)
	}
	return item
}

// ServeAt is Serve for a source that has keys. A failure makes a bad item, which
// fails only the reads that cover it, by users who may see it.
func (m *Mapper[S]) ServeAt(prefix string, id types.NamespacedName, obj runtime.Object) storage.Item {
	stamp := storage.Stamp{Key: Key(prefix, id)}
	bad := func(err error) storage.Item { return m.Bad(prefix, id, obj, err) }
	if m.Hook != nil {
		shown, err := corrupt.Guard(id.String(), func() (runtime.Object, error) { return m.Hook(obj), nil })
		if err != nil {
			return bad(err)
		}
		obj = shown
	}
	source, err := m.typed(obj)
	if err != nil {
		return bad(err)
	}
	servedKey, served, err := m.Serve(prefix, source, id)
	if err != nil {
		return bad(err)
	}
	if served != nil && servedKey != stamp.Key {
		return bad(fmt.Errorf("the result belongs at %q, but must keep its source's name and namespace, unless the view has a Rename", servedKey))
	}
	return storage.Item{Stamp: stamp, Object: served}
}

// Bad returns the item of a source object that cannot be served.
func (s *Served) Bad(prefix string, id types.NamespacedName, source runtime.Object, cause error) storage.Item {
	key := Key(prefix, id)
	fault := &index.ConversionError{
		Err:    fmt.Errorf("unable to convert %q for %s: %w", key, s.Resource, cause),
		Fields: fields.Set{"metadata.namespace": id.Namespace, "metadata.name": id.Name},
	}
	if metadata, ok := metadataIn(source); ok {
		fault.Labels = maps.Clone(metadata.GetLabels())
	}
	return storage.Item{Stamp: storage.Stamp{Key: key}, Err: fault}
}

// Present reports whether an item is an object or a fault, and not an absence.
func Present(item storage.Item) bool { return item.Object != nil || item.Err != nil }

// Shown returns an item's object, or the stub that stands for it, or nil.
func Shown(item storage.Item) runtime.Object {
	if fault, ok := errors.AsType[*index.ConversionError](item.Err); ok {
		return fault.Stub
	}
	return item.Object
}
