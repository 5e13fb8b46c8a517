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
	forAccess bool
	read      sets.Set[dependency]
	err       error
	ended     bool
}

// NewLookup is for an engine whose inputs all have a state.
func (e *Engine) NewLookup() *Lookup { return &Lookup{engine: e} }

// Err is set once a look-up has had no sure answer. What the caller made of that is of no use.
func (l *Lookup) Err() error { return l.err }

func (l *Lookup) end() []dependency {
	l.ended = true
	return l.read.UnsortedList()
}

// with records a dependency, and calls read unless its source cannot be read.
func (l *Lookup) with(d dependency, read func(*input) error) {
	if l.ended {
		panic("a view.Lookup was used after the function that got it had returned")
	}
	in := l.engine.inputs[d.source]
	if in == nil || d.index != nil && in.indexes[d.index] == nil {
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
	in.mu.RLock()
	defer in.mu.RUnlock()
	l.err = cmp.Or(l.err, read(in))
}

func unreadable(s *Source) error {
	return fmt.Errorf("an object of %s cannot be read; the server's log names it", s.Name)
}

// Get returns a copy of an object, or nil.
func (l *Lookup) Get(s *Source, id types.NamespacedName) (obj runtime.Object) {
	if !source.IsNamespace(id.Namespace) || !source.IsName(id.Name) {
		return nil
	}
	l.with(dependency{source: s, namespace: id.Namespace, name: id.Name}, func(in *input) error {
		switch entry := in.state.Get(source.Key(in.Prefix, id)); {
		case entry == nil:
		case entry.Fault != nil:
			return unreadable(s)
		default:
			obj = entry.Copy()
		}
		return nil
	})
	return obj
}

// Find returns copies of the objects that have a value, in a namespace or in all.
func (l *Lookup) Find(ix *Index, namespace, value string) (objects []runtime.Object) {
	l.each(dependency{source: ix.Source, index: ix, namespace: namespace, name: value}, func(in *input, key string) {
		objects = append(objects, in.state.Get(key).Copy())
	})
	return objects
}

// Names is Find for their names.
func (l *Lookup) Names(ix *Index, namespace, value string) (names []types.NamespacedName) {
	l.each(dependency{source: ix.Source, index: ix, namespace: namespace, name: value, namesOnly: true}, func(in *input, key string) {
		names = append(names, source.IDOfKey(in.Prefix, key))
	})
	return names
}

func (l *Lookup) each(d dependency, visit func(in *input, key string)) {
	if !source.IsNamespace(d.namespace) {
		return
	}
	l.with(d, func(in *input) error {
		tree, directory := in.indexes[d.index], source.Key(in.Prefix, types.NamespacedName{Namespace: d.namespace})
		if len(tree.keys(indexItem{bad: true, key: directory})) > 0 {
			return unreadable(d.source)
		}
		for _, key := range tree.keys(indexItem{value: d.name, key: directory}) {
			visit(in, key)
		}
		return nil
	})
}
