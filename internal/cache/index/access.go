package index

import (
	"errors"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
)

// Access says what a reader gets to see. The zero value shows everything as it is.
type Access struct {
	// Visible, unless nil, hides the objects for which it reports false.
	Visible func(labels.Labels, fields.Fields) bool
	// Stubs shows a ConversionError's stub in place of the error.
	Stubs bool
}

// ConversionError is that of an object whose source could be read. The source's
// labels and the object's name are then the best guide to who may see it.
type ConversionError struct {
	Err    error
	Labels labels.Set
	Fields fields.Set
	// Stub is nil, or the object with only its metadata.
	Stub runtime.Object
}

func (e *ConversionError) Error() string { return e.Err.Error() }
func (e *ConversionError) Unwrap() error { return e.Err }

// VisibleDespite tells whether a reader may see an object that has a fault. It is
// not sure if visible asks for an attribute that only the conversion could have given.
func VisibleDespite(fault error, visible func(labels.Labels, fields.Fields) bool) (isVisible, sure bool) {
	known, ok := errors.AsType[*ConversionError](fault)
	if !ok {
		return false, false
	}
	sure = true
	isVisible = visible(partial{known.Labels, &sure}, partial{known.Fields, &sure})
	return isVisible, sure
}

// partial is some of an object's labels or fields. It clears sure when asked for another.
type partial struct {
	values map[string]string
	sure   *bool
}

func (p partial) Lookup(name string) (string, bool) {
	value, known := p.values[name]
	*p.sure = *p.sure && known
	return value, known
}

func (p partial) Has(name string) bool {
	_, known := p.Lookup(name)
	return known
}

func (p partial) Get(name string) string {
	value, _ := p.Lookup(name)
	return value
}
