package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/registry/rest"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/engine/metrics"
	"github.com/freshet-io/freshet/storage"
)

// shape is the served resource, with its defaults filled in. It never changes.
type shape struct {
	resource         schema.GroupResource
	singular         string
	namespaced       bool
	blank, blankList func() runtime.Object
	attrs            apistorage.AttrFunc
	table            rest.TableConvertor
	rename           Rename
	access           func(context.Context) (Visible, error)
}

// report counts and returns an error of the source, unless the caller has given up.
func (s *shape) report(ctx context.Context, err error) error {
	if err != nil && ctx.Err() == nil {
		metrics.SourceFailed(s.resource, err)
	}
	return err
}

// mapper turns source objects into served ones. It never changes, so any
// goroutine may use it.
//
// Invariant: each object that it returns is a copy of the served type, with a
// name and a namespace that fit the view.
type mapper[S any] struct {
	shape
	filter  func(S) bool
	convert func(S) (runtime.Object, error)
	served  reflect.Type
}

func newMapper[S any](c Config[S]) (*mapper[S], error) {
	if c.Source.open == nil || c.Resource.Resource == "" || c.New == nil || c.NewList == nil {
		return nil, errors.New("a view needs Source, Resource, New and NewList")
	}
	if c.Rename.Name.isHalf() || c.Rename.Namespace.isHalf() || c.HistoryBytes < 0 {
		return nil, fmt.Errorf("the view of %s needs both functions of each Mapping, and no negative HistoryBytes", c.Resource)
	}
	m := &mapper[S]{filter: c.Filter, convert: c.Convert, served: reflect.TypeOf(c.New())}
	_, err := meta.Accessor(c.New())
	if err != nil || !meta.IsListType(c.NewList()) {
		return nil, fmt.Errorf("the view of %s needs New to return an object with metadata, and NewList a list", c.Resource)
	}
	if m.convert == nil {
		if !m.served.AssignableTo(reflect.TypeFor[S]()) {
			return nil, fmt.Errorf("the view of %s needs Convert, to make a %s of a %s", c.Resource, m.served, reflect.TypeFor[S]())
		}
		m.convert = func(source S) (runtime.Object, error) {
			obj, _ := any(source).(runtime.Object)
			return obj, nil
		}
	}
	kind := cmp.Or(c.New().GetObjectKind().GroupVersionKind().Kind, m.served.Elem().Name())
	m.shape = shape{
		resource:   c.Resource,
		singular:   cmp.Or(c.Singular, strings.ToLower(kind)),
		namespaced: c.Namespaced,
		blank:      c.New,
		blankList:  c.NewList,
		attrs:      withNames(c.GetAttrs),
		table:      c.Table,
		rename:     c.Rename,
		access:     c.Access,
	}
	if m.table == nil {
		m.table = rest.NewDefaultTableConvertor(c.Resource)
	}
	return m, nil
}

// withNames adds the fields by which a read is pinned to one object.
func withNames(attrs apistorage.AttrFunc) apistorage.AttrFunc {
	if attrs == nil {
		return apistorage.DefaultNamespaceScopedAttr
	}
	return func(obj runtime.Object) (_ labels.Set, _ fields.Set, err error) {
		defer corrupt.Recover(idOf(metadataOf(obj)).String(), &err)
		theirLabels, theirFields, theirErr := attrs(obj)
		_, names, err := apistorage.DefaultNamespaceScopedAttr(obj)
		all := fields.Set{}
		maps.Copy(all, theirFields)
		maps.Copy(all, names)
		return theirLabels, all, errors.Join(theirErr, err)
	}
}

// servedID returns the name that a source object has in the view, or false if it has none.
func (m *mapper[S]) servedID(source types.NamespacedName) (types.NamespacedName, bool) {
	if m.rename.isZero() {
		return source, true
	}
	id, ok := m.rename.toView(source)
	return id, ok && m.namespaced == (id.Namespace != "")
}

// serve returns a copy of the served object, and its key. The object is nil if
// the filter excludes it. id is its name in the view, if that is known already.
func (m *mapper[S]) serve(prefix string, source S, id types.NamespacedName) (key string, obj runtime.Object, err error) {
	defer corrupt.Recover(describe(source, id), &err)
	if m.filter != nil && !m.filter(source) {
		return "", nil, nil
	}
	converted, err := m.convert(source)
	if err != nil {
		return "", nil, err
	}
	if reflect.TypeOf(converted) != m.served || reflect.ValueOf(converted).IsNil() {
		return "", nil, fmt.Errorf("the result is no %s, but %T(%[2]v)", m.served, converted)
	}
	obj = converted.DeepCopyObject()
	served := metadataOf(obj)
	if !m.rename.isZero() {
		served.SetNamespace(id.Namespace)
		served.SetName(id.Name)
	}
	namespace, name := served.GetNamespace(), served.GetName()
	if !isName(name) || m.namespaced && !isName(namespace) || !m.namespaced && namespace != "" {
		return "", nil, fmt.Errorf("name %q and namespace %q do not fit a view with Namespaced=%t", name, namespace, m.namespaced)
	}
	return objectKey(prefix, idOf(served)), obj, nil
}

// describe names a source object for the log, as well as it can.
func describe[S any](source S, id types.NamespacedName) string {
	if id.Name != "" {
		return id.String()
	}
	value := reflect.ValueOf(source)
	if named, ok := any(source).(metav1.Object); ok && (value.Kind() != reflect.Pointer || !value.IsNil()) {
		return idOf(named).String()
	}
	return "an item of a poll"
}

// serveAt is serve for a source that has keys. A failure makes a bad item, which
// fails only the reads that cover it.
func (m *mapper[S]) serveAt(prefix string, id types.NamespacedName, obj runtime.Object) storage.Item {
	stamp := storage.Stamp{Key: objectKey(prefix, id)}
	bad := func(err error) storage.Item {
		return storage.Item{Stamp: stamp, Err: fmt.Errorf("unable to convert %q for %s: %w", stamp.Key, m.resource, err)}
	}
	source, ok := obj.(S)
	if !ok {
		return bad(fmt.Errorf("the source has a %T, not a %s", obj, reflect.TypeFor[S]()))
	}
	servedKey, served, err := m.serve(prefix, source, id)
	if err != nil {
		return bad(err)
	}
	if served != nil && servedKey != stamp.Key {
		return bad(fmt.Errorf("the result belongs at %q, but must keep its source's name and namespace, unless the view has a Rename", servedKey))
	}
	return storage.Item{Stamp: stamp, Object: served}
}

// present reports whether an item is an object or a fault, and not an absence.
func present(item storage.Item) bool { return item.Object != nil || item.Err != nil }
