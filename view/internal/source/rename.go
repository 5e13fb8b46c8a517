package source

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/internal/base/corrupt"
)

// Rename is view.Rename.
type Rename struct{ Name, Namespace Mapping }

// Mapping is view.Mapping.
type Mapping struct {
	Forward, Back func(string) (string, bool)
	Ordered       bool
}

// IsZero reports whether the mapping changes nothing.
func (m Mapping) IsZero() bool { return m.Forward == nil && m.Back == nil }

// KeepsOrder reports whether both sides sort alike.
func (m Mapping) KeepsOrder() bool { return m.Ordered || m.IsZero() }

func (m Mapping) toView(source string) (string, bool) { return reversibly(source, m.Forward, m.Back) }

// ToSource reports false for a string that has no counterpart.
func (m Mapping) ToSource(served string) (string, bool) { return reversibly(served, m.Back, m.Forward) }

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

// IsZero reports whether all names stay as they are.
func (r Rename) IsZero() bool { return r.Name.IsZero() && r.Namespace.IsZero() }

func (r Rename) toView(source types.NamespacedName) (types.NamespacedName, bool) {
	namespace, hasNamespace := r.Namespace.toView(source.Namespace)
	name, hasName := r.Name.toView(source.Name)
	return types.NamespacedName{Namespace: namespace, Name: name}, hasNamespace && hasName && IsName(name) && IsNamespace(namespace)
}

// ToSource reports false for an object that has no counterpart.
func (r Rename) ToSource(served types.NamespacedName) (types.NamespacedName, bool) {
	namespace, hasNamespace := r.Namespace.ToSource(served.Namespace)
	name, hasName := r.Name.ToSource(served.Name)
	return types.NamespacedName{Namespace: namespace, Name: name}, hasNamespace && hasName && IsName(name) && IsNamespace(namespace)
}
