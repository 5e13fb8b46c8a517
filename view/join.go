package view

// This file has what an author needs to read further sources.

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/view/internal/join"
	"github.com/freshet-io/freshet/view/internal/source"
)

// Join is a *Shared or an *Index. A view's functions may look up only what is in its Config.Joins.
type Join interface{ addTo(*join.Config) }

// Revisions says where the resource versions of a view with joins come from.
type Revisions int

const (
	// HostRevisions declares that all sources are APIs or stores on one etcd, though they are reached in different ways.
	//
	// The view applies their changes in the host's order. So it shows only states that the host had, under versions that
	// hold on every replica. An event waits until each source has proved that it has no earlier one: an API gets
	// at most two small calls a second for that. On a host without any other write, the proof can take
	// 3 s and a list of metadata. A store gets up to 100 progress requests a second.
	//
	// While a source is away, watches get no events, and consistent reads that have looked into it fail. A get of
	// an object that is being deleted still works, with a warning. If the history cannot hold what has piled up by
	// the source's return, watches get 410.
	//
	// A read of one name at resourceVersion=0 has the changes of its source object that have arrived, at the cost of
	// a consistent read. Any other such read costs the host nothing, and is as late as the events are.
	//
	// A watch that resumes at a revision with several events gets all but the first again. A watch or a page from
	// before a replica's start gets 410 there. An object that has not changed since that start may have a higher
	// version there than on an older replica. So may the answer to a write that changes nothing, on a replica
	// whose watch is more than 3 s late.
	//
	// A consistent read, a write and AccessJoined each list the metadata of what they have looked up: one name, the matches of
	// an IndexByLabel, or the namespace of any other index. Past about 1,000 objects they wait for the sources' proofs instead.
	//
	// A write that adds an owner which the source object cannot have waits for its event, because only that event tells the
	// garbage collector. For the same reason, the control plane's get of a deleted object answers 503 until its events are out.
	//
	// A JSON patch that tests resourceVersion can fail on a replica that has started since the object's last change.
	// Have the patch replace the version instead, which is a precondition too.
	//
	// The view compares its sources' counters. If they differ, or a source does not report its progress, the view logs that,
	// counts an error of its source, and has OwnRevisions until it is restarted.
	HostRevisions Revisions = iota + 1
	// OwnRevisions has each change applied as it arrives. Events come at once, but may show a state that never
	// existed, also to a user whose access has just ended. The revisions hold for one run of one server:
	// a watch that goes to another gets 410, and a list ignores its limit. Writes work through any replica,
	// as long as the first source's revisions fit in 32 bits. A consistent get makes a GET of each object that it has
	// looked up, and lists the metadata of each namespace in which it has used an index.
	OwnRevisions
)

// Lookup reads a view's Joins, and records what was read. Use it only in the function that got it, on that function's
// goroutine.
//
// A look-up has no sure answer if its source is not in Joins, or if an object that might match cannot be read. The
// look-up then finds nothing, and the calling function counts as failed, whatever it returns.
type Lookup join.Lookup

// Shared is a source that any number of views can read, through one cache and one watch.
// It is open from the first of those views to the last, and holds every object of its source.
type Shared[T runtime.Object] struct {
	from   Source[T]
	source *join.Source
}

// Share makes a source available to joins. name is for errors, logs and metrics, which show the source as a view of
// that name. The objects of a shared poll must carry their own names.
func Share[T runtime.Object](name schema.GroupResource, from Source[T]) *Shared[T] {
	return &Shared[T]{from, from.verbatim(name, nil, 0)}
}

func (s *Shared[T]) addTo(config *join.Config) { config.Sources = append(config.Sources, s.source) }

// Source lets a view take its own objects from s. Config.Revisions applies to such a view.
func (s *Shared[T]) Source() Source[T] {
	from := s.from
	from.shared = s.source
	return from
}

// Get returns a copy of an object. The caller runs again when that changes, appears or goes.
func (s *Shared[T]) Get(l *Lookup, namespace, name string) (obj T, found bool) {
	obj, found = (*join.Lookup)(l).Get(s.source, types.NamespacedName{Namespace: namespace, Name: name}).(T)
	return obj, found
}

// Index finds the objects of a Shared by the values that a function gives for each.
type Index[T runtime.Object] struct{ index *join.Index }

// Index returns an index by the values that a function gives for each object. The function must depend on its argument
// alone. If it panics, the object counts as unreadable.
func (s *Shared[T]) Index(values func(T) []string) *Index[T] {
	return &Index[T]{&join.Index{Source: s.source, Values: func(obj runtime.Object) []string { return values(obj.(T)) }}}
}

// IndexByLabel returns an index by the value of a label. The host can select by label, so a consistent read lists only
// the matching objects. With any other index, it lists their whole namespace.
func (s *Shared[T]) IndexByLabel(key string) *Index[T] {
	return &Index[T]{&join.Index{Source: s.source, Label: &key, Values: func(obj runtime.Object) []string {
		if value, has := source.MetadataOf(obj).GetLabels()[key]; has {
			return []string{value}
		}
		return nil
	}}}
}

func (ix *Index[T]) addTo(config *join.Config) { config.Indexes = append(config.Indexes, ix.index) }

// Find returns copies of the objects that have a value, by namespace and name. An empty
// namespace stands for all. The caller runs again when any of them changes, or another gets the value.
func (ix *Index[T]) Find(l *Lookup, namespace, value string) (objects []T) {
	for _, obj := range (*join.Lookup)(l).Find(ix.index, namespace, value) {
		objects = append(objects, obj.(T))
	}
	return objects
}

// Names is Find for the names alone. The caller runs again only when an object gets the value or loses it.
func (ix *Index[T]) Names(l *Lookup, namespace, value string) []types.NamespacedName {
	return (*join.Lookup)(l).Names(ix.index, namespace, value)
}

// hasJoins reports whether the objects go through an engine.
func (c *Config[S]) hasJoins() bool {
	return c.ConvertJoined != nil || c.ConvertMany != nil || c.Source.shared != nil
}

func (c *Config[S]) followsAccess() bool { return c.AccessJoined != nil || c.AccessChanges != nil }

// needsFirst reports whether an engine must convert the source's objects. If only access can change, a poll or a
// list-watch can go on writing to its own store.
func (c *Config[S]) needsFirst() bool {
	return c.hasJoins() || c.followsAccess() && c.Source.keepsRevisions
}

func (c *Config[S]) checkJoins() error {
	converts, joined, many := c.Convert != nil, c.ConvertJoined != nil, c.ConvertMany != nil
	isNil := func(j Join) bool { return j == nil || reflect.ValueOf(j).IsNil() }
	switch {
	case converts && (joined || many) || joined && many:
		return errors.New("takes only one of Convert, ConvertJoined and ConvertMany")
	case c.Access != nil && c.AccessJoined != nil:
		return errors.New("takes only one of Access and AccessJoined")
	case c.AccessChanges != nil && c.Access == nil && c.AccessJoined == nil:
		return errors.New("has AccessChanges, but neither Access nor AccessJoined")
	case len(c.Joins) > 0 && !joined && !many && c.AccessJoined == nil:
		return errors.New("has Joins, but no ConvertJoined, ConvertMany or AccessJoined to read them")
	case slices.ContainsFunc(c.Joins, isNil):
		return errors.New("has a nil among its Joins")
	case c.Revisions < 0 || c.Revisions > OwnRevisions || c.Revisions != 0 && !c.hasJoins() && !c.followsAccess():
		return errors.New("has Revisions that are not valid, or no joins for them to apply to")
	case c.Revisions == HostRevisions && c.AccessChanges != nil:
		return errors.New("cannot have HostRevisions with AccessChanges")
	case many && !c.Rename.internal().IsZero():
		return errors.New("takes no Rename, as its ConvertMany gives the names")
	case many && c.UID != nil:
		return errors.New("takes no UID, as its ConvertMany gives those")
	case !many && c.AnyNamespace:
		return errors.New("has AnyNamespace, but no ConvertMany")
	case c.needsFirst() && !reflect.TypeFor[S]().Implements(reflect.TypeFor[runtime.Object]()):
		return fmt.Errorf("needs a source of Kubernetes objects for ConvertJoined or ConvertMany, and a %s is none", reflect.TypeFor[S]())
	}
	return nil
}
