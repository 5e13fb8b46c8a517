package view

import (
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/internal/base/corrupt"
)

// Rename gives the objects of a view other names than they have in its source.
// The zero value keeps them.
type Rename struct{ Name, Namespace Mapping }

// Mapping is a reversible change of one string. Each function reports false for
// a string that has no counterpart. The zero value changes nothing.
//
// A source object is in the view only if ToSource leads back to it. An object
// without a namespace has the empty one.
type Mapping struct {
	ToView, ToSource func(string) (string, bool)
}

// Prefix is for a source that has it before each string of the view.
func Prefix(prefix string) Mapping {
	return Mapping{
		ToView:   func(source string) (string, bool) { return strings.CutPrefix(source, prefix) },
		ToSource: func(served string) (string, bool) { return prefix + served, true },
	}
}

func (m Mapping) isZero() bool { return m.ToView == nil && m.ToSource == nil }
func (m Mapping) isHalf() bool { return (m.ToView == nil) != (m.ToSource == nil) }

func (m Mapping) toView(source string) (string, bool) {
	return reversibly(source, m.ToView, m.ToSource)
}
func (m Mapping) toSource(served string) (string, bool) {
	return reversibly(served, m.ToSource, m.ToView)
}

// reversibly maps a string only if it comes back, so that no two share a counterpart.
func reversibly(from string, there, back func(string) (string, bool)) (to string, ok bool) {
	if there == nil {
		return from, true
	}
	defer corrupt.Recover(from, new(error))
	mapped, hasCounterpart := there(from)
	if !hasCounterpart {
		return "", false
	}
	again, comesBack := back(mapped)
	return mapped, comesBack && again == from
}

func (r Rename) isZero() bool { return r.Name.isZero() && r.Namespace.isZero() }

func (r Rename) toView(source types.NamespacedName) (types.NamespacedName, bool) {
	namespace, hasNamespace := r.Namespace.toView(source.Namespace)
	name, hasName := r.Name.toView(source.Name)
	return types.NamespacedName{Namespace: namespace, Name: name}, hasNamespace && hasName && isName(name) && isNamespace(namespace)
}

func (r Rename) toSource(served types.NamespacedName) (types.NamespacedName, bool) {
	namespace, hasNamespace := r.Namespace.toSource(served.Namespace)
	name, hasName := r.Name.toSource(served.Name)
	return types.NamespacedName{Namespace: namespace, Name: name}, hasNamespace && hasName && isName(name) && isNamespace(namespace)
}
