package index

import (
	"slices"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/request"
)

// Name is the one attribute known to be selective without a look at the data.
var Name = Attribute{Name: "metadata.name"}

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
	label labels.Selector
	field fields.Selector
	shard *apistorage.SelectionPredicate
	// visible is nil unless the reader is restricted.
	visible func(labels.Labels, fields.Fields) bool
}

// NewSelector prepares a predicate.
func NewSelector(pred apistorage.SelectionPredicate) Selector {
	var s Selector
	if restricted, ok := pred.Field.(request.Restricted); ok {
		s.visible = restricted.Visible
	}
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

// Matches reports whether e, which may be nil but not bad, is selected.
func (s *Selector) Matches(e *Entry) (bool, error) {
	switch {
	case e == nil:
		return false, nil
	case s.label != nil && !s.label.Matches(&e.labels):
		return false, nil
	case s.field != nil && !s.field.Matches(&e.fields):
		return false, nil
	case s.visible != nil && !s.visible(&e.labels, &e.fields):
		return false, nil
	case s.shard != nil:
		return s.shard.MatchesSharding(e.shardMetadata())
	}
	return true, nil
}
