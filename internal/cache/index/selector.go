package index

import (
	"slices"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	apistorage "k8s.io/apiserver/pkg/storage"
)

// Name is the one attribute known to be selective without a look at the data.
var Name = Attribute{Name: nameField}

// Term is a part of a selector that an index or a route can serve: the
// attribute has one of the values.
type Term struct {
	Attribute
	// Values has no repeats.
	Values []string
}

// Selector is a predicate, ready to be tried on entries. It never changes.
type Selector struct {
	// Terms all hold for each entry that matches.
	Terms []Term

	// label, field and shard are each nil if they let everything through.
	label  labels.Selector
	field  fields.Selector
	shard  *apistorage.SelectionPredicate
	access Access
}

// NewSelector prepares a predicate.
func NewSelector(pred apistorage.SelectionPredicate, access Access) Selector {
	s := Selector{access: access}
	if pred.Field != nil && !pred.Field.Empty() {
		s.field = pred.Field
		for _, r := range pred.Field.Requirements() {
			if r.Operator == selection.Equals || r.Operator == selection.DoubleEquals {
				s.Terms = append(s.Terms, Term{Attribute{Name: r.Field}, []string{r.Value}})
			}
		}
	}
	if pred.Label != nil && !pred.Label.Empty() {
		s.label = pred.Label
		requirements, _ := pred.Label.Requirements()
		for _, r := range requirements {
			if op := r.Operator(); op == selection.Equals || op == selection.DoubleEquals || op == selection.In {
				values := slices.Sorted(slices.Values(r.ValuesUnsorted()))
				values = slices.Compact(values)
				s.Terms = append(s.Terms, Term{Attribute{Name: r.Key(), Label: true}, values})
			}
		}
	}
	if i := slices.IndexFunc(s.Terms, func(t Term) bool { return t.Attribute == Name }); i >= 0 {
		s.Terms = s.Terms[i : i+1]
	}
	if pred.ShardSelector != nil && !pred.ShardSelector.Empty() {
		s.shard = &apistorage.SelectionPredicate{ShardSelector: pred.ShardSelector}
	}
	return s
}

// Restricted reports whether objects may be hidden from the reader.
func (s *Selector) Restricted() bool { return s.access.Visible != nil || s.access.SkipsUnconverted }

// Empty reports whether every entry matches.
func (s *Selector) Empty() bool {
	return s.label == nil && s.field == nil && s.shard == nil && !s.Restricted()
}

// Texts returns the label and the field selector as a client would write them.
func (s *Selector) Texts() (byLabel, byField string) {
	if s.label != nil {
		byLabel = s.label.String()
	}
	if s.field != nil {
		byField = s.field.String()
	}
	return byLabel, byField
}

// Shown returns an entry, which may be nil, or the stub that the reader gets in its place.
func (s *Selector) Shown(e *Entry) *Entry {
	if s.access.Stubs && e != nil && e.Fault != nil && e.Fault.stub != nil {
		return e.Fault.stub
	}
	return e
}

// FaultOf returns the error that the reader gets for an entry. It is nil for a nil entry, for
// a good entry, and for a bad entry that the reader certainly may not see.
func (s *Selector) FaultOf(e *Entry) error {
	e = s.Shown(e)
	if e == nil || e.Fault == nil {
		return nil
	}
	return s.access.Judge(e.Fault.Err)
}

// Matches reports whether e, which may be nil, is selected. A bad entry is not.
func (s *Selector) Matches(e *Entry) (bool, error) {
	switch {
	case e == nil || e.Fault != nil:
		return false, nil
	case s.label != nil && !s.label.Matches(e.labels()):
		return false, nil
	case s.field != nil && !s.field.Matches(e.fields()):
		return false, nil
	case s.access.Visible != nil && !s.access.Visible(e.labels(), e.fields()):
		return false, nil
	case s.shard != nil:
		return s.shard.MatchesSharding(e.shardMetadata())
	}
	return true, nil
}
