package join

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/freshet-io/freshet/view/internal/source"
)

// dependency is something that has been read, and may change.
//
//	an object             source, namespace and name
//	a look-up by index    source, index, namespace or none, and the value as name
//	a whole source        source alone
//	a user's access       no source: see Tracker
type dependency struct {
	source          *Source
	index           *Index
	namespace, name string
	// namesOnly says that only the names of the objects in the index were read.
	namesOnly bool
}

// Lookup reads the joined sources for one call of an author's function, on that call's goroutine.
type Lookup struct {
	engine    *Engine
	sources   sources
	forAccess bool
	read      sets.Set[dependency]
	err       error
	ended     bool
	// newest is the highest revision of any object that was found. sawAbsence says that an answer may be the result of a
	// deletion, which is possibly later than newest.
	newest     int64
	sawAbsence bool
}

func (e *Engine) newLookup(in sources) *Lookup { return &Lookup{engine: e, sources: in} }

// Err returns an error if any look-up had no sure answer. The result of the author's function must then be discarded.
func (l *Lookup) Err() error { return l.err }

func (l *Lookup) end() []dependency {
	l.ended = true
	return l.read.UnsortedList()
}

// objectAt is the dependency on the object that has a key.
func (in *input) objectAt(key string) dependency {
	id := source.IDOfKey(in.Prefix, key)
	return dependency{source: in.source, namespace: id.Namespace, name: id.Name}
}

// with records a dependency and calls read. It sets the error instead if the source or index is not among the view's
// joins.
func (l *Lookup) with(d dependency, read func(*input, *step) error) {
	if l.ended {
		panic("a view.Lookup was used after the function that got it had returned")
	}
	in := l.engine.inputOf[d.source]
	if in == nil || d.index != nil && l.sources[in.number].indexes[d.index] == nil {
		l.err = cmp.Or(l.err, fmt.Errorf("%s, or its index, is not among the view's Joins", d.source.Name))
		return
	}
	if l.forAccess {
		in.readByAccess.Store(true)
	}
	if l.read == nil {
		l.read = sets.New[dependency]()
	}
	l.read.Insert(d)
	l.err = cmp.Or(l.err, read(in, l.sources[in.number]))
}

func unreadable(s *Source) error {
	return fmt.Errorf("an object of %s cannot be read; the server's log names it", s.Name)
}

// Get returns a copy of an object, or nil.
func (l *Lookup) Get(s *Source, id types.NamespacedName) (obj runtime.Object) {
	if !source.IsNamespace(id.Namespace) || !source.IsName(id.Name) {
		return nil
	}
	l.with(dependency{source: s, namespace: id.Namespace, name: id.Name}, func(in *input, at *step) error {
		entry := at.state.Get(source.Key(in.Prefix, id))
		if entry == nil {
			l.sawAbsence = true
			return nil
		}
		l.newest = max(l.newest, entry.Revision)
		if entry.Fault != nil {
			return unreadable(s)
		}
		obj = entry.Copy()
		return nil
	})
	return obj
}

// Find returns copies of the objects that have a value, in a namespace or in all.
func (l *Lookup) Find(ix *Index, namespace, value string) (objects []runtime.Object) {
	l.each(dependency{source: ix.Source, index: ix, namespace: namespace, name: value}, func(_ *input, at *step, key string) {
		objects = append(objects, at.state.Get(key).Copy())
	})
	return objects
}

// Names returns the names of the objects that Find would return.
func (l *Lookup) Names(ix *Index, namespace, value string) (names []types.NamespacedName) {
	l.each(dependency{source: ix.Source, index: ix, namespace: namespace, name: value, namesOnly: true}, func(in *input, _ *step, key string) {
		names = append(names, source.IDOfKey(in.Prefix, key))
	})
	return names
}

func (l *Lookup) each(d dependency, visit func(in *input, at *step, key string)) {
	if !source.IsNamespace(d.namespace) {
		return
	}
	l.with(d, func(in *input, at *step) error {
		l.sawAbsence = true
		tree, directory := at.indexes[d.index], source.Key(in.Prefix, types.NamespacedName{Namespace: d.namespace})
		if len(tree.keys(indexItem{bad: true, key: directory})) > 0 {
			return unreadable(d.source)
		}
		for _, key := range tree.keys(indexItem{value: d.name, key: directory}) {
			visit(in, at, key)
		}
		return nil
	})
}
