package view

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/view/internal/source"
)

// Rename gives the objects of a view other names than they have in its source.
// The zero value keeps them.
type Rename struct{ Name, Namespace Mapping }

// Mapping is a reversible change of a name or a namespace. Each function reports false for a string that has no
// counterpart. The zero value changes nothing.
//
// A source object is in the view only if ToSource maps its served name back to its own name. For an object without a
// namespace, the functions get the empty string.
//
// With FromAPI, any Mapping other than Prefix may change the order of names. Each page of a list then reads the
// metadata of all objects from the source.
type Mapping struct {
	ToView, ToSource func(string) (string, bool)

	// ordered says that both sides sort alike, so that a page of one is a page of the other.
	ordered bool
}

// Prefix returns the Mapping for a source whose names start with prefix. The view's names lack the prefix.
func Prefix(prefix string) Mapping {
	return Mapping{
		ToView:   func(source string) (string, bool) { return strings.CutPrefix(source, prefix) },
		ToSource: func(served string) (string, bool) { return prefix + served, true },
		ordered:  true,
	}
}

func (m Mapping) internal() source.Mapping {
	return source.Mapping{Forward: m.ToView, Back: m.ToSource, Ordered: m.ordered}
}

// UID returns the UID that a view serves for a source object whose UID is of. It is the version 5 UUID of
// "freshet.io/view/RESOURCE.GROUP/SOURCE" in the URL namespace. If the source object has no UID, the view derives one
// from the name and the creation time instead.
//
// The two UIDs must differ. The garbage collector takes two objects with one UID for the same object, and then misses
// changes to either.
func UID(view schema.GroupResource, of types.UID) types.UID { return source.UID(view, of) }

func (r Rename) internal() source.Rename {
	return source.Rename{Name: r.Name.internal(), Namespace: r.Namespace.internal()}
}
