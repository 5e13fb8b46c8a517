package packed

// This file answers a list by label, and unpacks only its matches.

import (
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/client-go/tools/cache"
)

// worthIndexing is how many objects a list must reject before its labels are indexed.
const worthIndexing = 64

// Query selects some of an informer's objects.
type Query struct {
	// Namespace is empty for all namespaces.
	Namespace string
	// Index, if set, names one of the informer's own indexes. The query then looks up Value in that index, and ignores
	// Namespace.
	Index, Value string
	Selector     labels.Selector
	// Limit is zero for no limit.
	Limit int
}

// Select returns the objects that match a query, in no particular order. It also works on an ordinary informer's indexer.
func Select(from cache.Indexer, q Query) ([]any, error) {
	s, isPacked := from.(*store)
	if !isPacked {
		matches, _, err := q.scan(from)
		return matches, err
	}
	matches, err := s.selectHeld(q)
	return s.all(matches), err
}

// scan answers the query without label indexes, and counts the objects that the selector rejected.
func (q Query) scan(from cache.Indexer) (matches []any, rejected int, err error) {
	candidates, err := q.candidatesIn(from)
	matches, rejected = q.filter(slices.Values(candidates))
	return matches, rejected, err
}

func (q Query) candidatesIn(from cache.Indexer) ([]any, error) {
	if q.Index != "" {
		return from.ByIndex(q.Index, q.Value)
	}
	if q.Namespace != "" {
		// An informer need not have this index.
		if candidates, err := from.ByIndex(cache.NamespaceIndex, q.Namespace); err == nil {
			return candidates, nil
		}
	}
	return slices.DeleteFunc(from.List(), q.isOutside), nil
}

func (q Query) isOutside(held any) bool {
	return q.Namespace != "" && nameOf(held).Namespace != q.Namespace
}

func (q Query) filter(candidates iter.Seq[any]) (matches []any, rejected int) {
	for held := range candidates {
		if !q.Selector.Matches(labelsOf(held)) {
			rejected++
			continue
		}
		if matches = append(matches, held); len(matches) == q.Limit {
			break
		}
	}
	return matches, rejected
}

// term is a part of a selector that an index can serve: the label has one of the values.
type term struct {
	label  string
	values []string
}

func (q Query) terms() (terms []term) {
	if q.Index != "" {
		return nil
	}
	requirements, _ := q.Selector.Requirements()
	for _, r := range requirements {
		if op := r.Operator(); op == selection.Equals || op == selection.DoubleEquals || op == selection.In {
			values := r.ValuesUnsorted()
			slices.Sort(values)
			terms = append(terms, term{r.Key(), slices.Compact(values)})
		}
	}
	return terms
}

// selectHeld returns the matches without unpacking them. If it had to reject many objects, it indexes the query's labels.
func (s *labeledStore) selectHeld(q Query) (matches []any, err error) {
	terms := q.terms()
	matches, rejected, wanted, found := s.lookUp(q, terms)
	if !found {
		matches, rejected, err = q.scan(s.Indexer)
	}
	if rejected >= worthIndexing {
		for _, label := range wanted {
			s.addIndex(label)
		}
	}
	return matches, err
}

// lookUp answers the query from a label index. found is false if no term has an index. wanted lists the labels that could be
// indexed.
func (s *labeledStore) lookUp(q Query, terms []term) (matches []any, rejected int, wanted []string, found bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var indexed []term
	for _, t := range terms {
		if _, has := s.indexes[t.label]; has {
			indexed = append(indexed, t)
		} else if s.mayIndex(t.label) {
			wanted = append(wanted, t.label)
		}
	}
	if len(indexed) == 0 {
		return nil, 0, wanted, false
	}
	matches, rejected = q.filter(s.candidates(q, s.narrowest(q, indexed)))
	return matches, rejected, wanted, true
}

func (s *labeledStore) entries(q Query, t term) iter.Seq[labelEntry] {
	if q.Namespace == "" {
		return s.indexes[t.label].find(t.values, "")
	}
	return s.indexes[t.label].find(t.values, q.Namespace+"/")
}

// narrowest returns a term with few matches. It counts each term's entries up to a bound that doubles, so the work is
// proportional to the smallest term.
func (s *labeledStore) narrowest(q Query, terms []term) term {
	for bound := 16; len(terms) > 1; bound *= 2 {
		for _, t := range terms {
			if hasFewer(s.entries(q, t), bound) {
				return t
			}
		}
	}
	return terms[0]
}

func hasFewer(entries iter.Seq[labelEntry], than int) bool {
	for range entries {
		if than--; than == 0 {
			return false
		}
	}
	return true
}

// candidates yields each object in the query's namespace that matches the term. It skips stale index entries.
func (s *labeledStore) candidates(q Query, t term) iter.Seq[any] {
	return func(yield func(any) bool) {
		for entry := range s.entries(q, t) {
			held := s.held(entry.key)
			value, has := labelsOf(held).Lookup(t.label)
			if has && value == entry.value && !q.isOutside(held) && !yield(held) {
				return
			}
		}
	}
}
