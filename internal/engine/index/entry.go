// Package index holds a cache's objects in ordered, copy-on-write trees, and
// finds those that a selector matches.
package index

import (
	"context"
	"strings"
	"unique"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/engine/shared"
	"github.com/freshet-io/freshet/storage"
)

// Entry is one version of one key. It never changes, so any goroutine may read it.
//
// Invariant: it has either an object with metadata or a Fault, never both.
type Entry struct {
	guard guard
	storage.Stamp
	shared.Value
	Size int
	// Fault is set for a bad entry, which has no object and no attributes.
	Fault *Fault

	labels, fields pairs
}

// Fault says why a value cannot be read.
type Fault struct {
	Err error
	// Retry is nil if the fault cannot pass.
	Retry func(context.Context) storage.Item
}

// NewEntry makes an entry of an item, whose object must not change afterwards.
func NewEntry(item storage.Item, attrs apistorage.AttrFunc) *Entry {
	e := &Entry{Stamp: item.Stamp, Size: item.Size}
	if item.Err != nil {
		e.Fault = &Fault{item.Err, item.Retry}
		return e
	}
	labels, fields, err := attributes(item, attrs)
	if err == nil {
		_, err = meta.Accessor(item.Object)
	}
	if err != nil {
		e.Fault = &Fault{Err: &corrupt.ReadError{Step: "match", Key: item.Key, Err: err}}
		return e
	}
	e.Object = item.Object
	e.labels = newPairs(labels)
	e.fields = newPairs(fields)
	e.guard.arm(e.Object)
	return e
}

// attributes calls the user's function, which may panic.
func attributes(item storage.Item, attrs apistorage.AttrFunc) (_ labels.Set, _ fields.Set, err error) {
	defer corrupt.Recover(item.Key, &err)
	return attrs(item.Object)
}

// Bytes is the stored size of e, which may be nil.
func (e *Entry) Bytes() int64 {
	if e == nil {
		return 0
	}
	return int64(e.Size)
}

// Heap estimates the memory of e, which may be nil.
func (e *Entry) Heap() int64 {
	const perStoredByte = 7
	return perStoredByte * e.Bytes()
}

// Attribute is a label or a field, by name.
type Attribute struct {
	Name  string
	Label bool
}

// ParseAttribute undoes String. It reports false for any other name.
func ParseAttribute(index string) (Attribute, bool) {
	if name, ok := strings.CutPrefix(index, apistorage.LabelIndex("")); ok {
		return Attribute{Name: name, Label: true}, true
	}
	name, ok := strings.CutPrefix(index, apistorage.FieldIndex(""))
	return Attribute{Name: name}, ok
}

// String returns the name that upstream's metrics give to the attribute's index.
func (a Attribute) String() string {
	if a.Label {
		return apistorage.LabelIndex(a.Name)
	}
	return apistorage.FieldIndex(a.Name)
}

// Lookup returns the value that an equality on a must have to match e. As in
// selectors, a missing field is empty, but a missing label equals nothing.
func (e *Entry) Lookup(a Attribute) (string, bool) {
	switch {
	case e == nil || e.Fault != nil:
		return "", false
	case a.Label:
		return e.labels.Lookup(a.Name)
	}
	return e.fields.Get(a.Name), true
}

// pairs is a set of labels or fields, in a fraction of a map's memory.
type pairs []pair

type pair struct {
	name  unique.Handle[string]
	value string
}

func newPairs(set map[string]string) pairs {
	p := make(pairs, 0, len(set))
	for name, value := range set {
		p = append(p, pair{unique.Make(name), value})
	}
	return p
}

func (p *pairs) Lookup(name string) (string, bool) {
	for _, pair := range *p {
		if pair.name.Value() == name {
			return pair.value, true
		}
	}
	return "", false
}

func (p *pairs) Has(name string) bool {
	_, ok := p.Lookup(name)
	return ok
}

func (p *pairs) Get(name string) string {
	value, _ := p.Lookup(name)
	return value
}
