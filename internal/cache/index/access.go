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
	// SkipsUnconverted hides each object that has a ConversionError.
	SkipsUnconverted bool
}

// errHidden is all that a restricted reader is told of a bad object that may belong to another user.
var errHidden = errors.New("an object cannot be read; the server's log names it")

// Judge returns the error that the reader gets for an object's fault. It is nil if the reader certainly would not see the object.
func (a Access) Judge(fault error) error {
	if _, unconverted := errors.AsType[*ConversionError](fault); unconverted && a.SkipsUnconverted {
		return nil
	}
	if a.Visible == nil {
		return fault
	}
	switch visible, sure := VisibleDespite(fault, a.Visible); {
	case !sure:
		return errHidden
	case visible:
		return fault
	}
	return nil
}

// ConversionError says that an object's source could be read, but not converted. The source's
// labels and the object's name are then the best guide to who may see the object.
type ConversionError struct {
	Err    error
	Labels labels.Set
	Fields fields.Set
	// Stub is nil, or the object with only its metadata.
	Stub runtime.Object
}

func (e *ConversionError) Error() string { return e.Err.Error() }
func (e *ConversionError) Unwrap() error { return e.Err }

// VisibleDespite tells whether a reader may see an object that has a fault. sure is false
// if visible asks for an attribute that only the conversion could have given.
func VisibleDespite(fault error, visible func(labels.Labels, fields.Fields) bool) (isVisible, sure bool) {
	known, ok := errors.AsType[*ConversionError](fault)
	if !ok {
		return false, false
	}
	sure = true
	isVisible = visible(partial{known.Labels, &sure}, partial{known.Fields, &sure})
	return isVisible, sure
}

// partial is some of an object's labels or fields. It clears sure when asked for a name that it lacks.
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
