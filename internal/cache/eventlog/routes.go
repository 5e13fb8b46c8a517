package eventlog

import (
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
)

// routes finds the cursors that a change may concern: first by scope, which is
// the key or one of its directories, then by the value of one attribute.
type routes map[storage.Range]*bucket

type bucket struct {
	all     cursors
	byValue map[index.Attribute]map[string]cursors
}

type cursors map[*Cursor]struct{}

// add routes c by the term that the fewest other cursors share. If watchers
// differ in one label and agree in another, add thus picks the label that differs.
func (r routes) add(c *Cursor, terms []index.Term) {
	b := r[c.scope]
	if b == nil {
		b = &bucket{all: cursors{}, byValue: map[index.Attribute]map[string]cursors{}}
		r[c.scope] = b
	}
	fewest := 0
	for i, term := range terms {
		sharing := 0
		for _, value := range term.Values {
			sharing += len(b.byValue[term.Attribute][value])
		}
		if len(term.Values) > 0 && (c.term == nil || sharing < fewest) {
			c.term, fewest = &terms[i], sharing
		}
	}
	if c.term == nil {
		b.all[c] = struct{}{}
		return
	}
	values := b.byValue[c.term.Attribute]
	if values == nil {
		values = map[string]cursors{}
		b.byValue[c.term.Attribute] = values
	}
	for _, value := range c.term.Values {
		if values[value] == nil {
			values[value] = cursors{}
		}
		values[value][c] = struct{}{}
	}
}

func (r routes) remove(c *Cursor) {
	b := r[c.scope]
	delete(b.all, c)
	if c.term != nil {
		values := b.byValue[c.term.Attribute]
		for _, value := range c.term.Values {
			delete(values[value], c)
			if len(values[value]) == 0 {
				delete(values, value)
			}
		}
		if len(values) == 0 {
			delete(b.byValue, c.term.Attribute)
		}
	}
	if len(b.all) == 0 && len(b.byValue) == 0 {
		delete(r, c.scope)
	}
}

// visit calls f, perhaps more than once, for each cursor that a change may concern.
func (r routes) visit(change *Change, f func(*Cursor)) {
	if len(r) == 0 {
		return
	}
	r[storage.Range{Key: change.Key}].visit(change, f)
	for i := range len(change.Key) {
		if change.Key[i] == '/' {
			r[storage.Range{Key: change.Key[:i+1], Recursive: true}].visit(change, f)
		}
	}
}

func (b *bucket) visit(change *Change, f func(*Cursor)) {
	if b == nil {
		return
	}
	b.all.visit(f)
	// A bad entry has no attributes, so any selector might have matched it.
	bad := change.Fault() != nil
	for attribute, values := range b.byValue {
		if bad {
			for _, set := range values {
				set.visit(f)
			}
			continue
		}
		before, had := change.Old.Lookup(attribute)
		if had {
			values[before].visit(f)
		}
		if after, has := change.New.Lookup(attribute); has && (!had || after != before) {
			values[after].visit(f)
		}
	}
}

func (set cursors) visit(f func(*Cursor)) {
	for c := range set {
		f(c)
	}
}
