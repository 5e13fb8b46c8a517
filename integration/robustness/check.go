package robustness

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
	"k8s.io/apimachinery/pkg/watch"
)

// The promises that a history can break.
var (
	ErrLinearizable = errors.New("linearizable: each operation takes effect at one moment during its call")
	ErrFresh        = errors.New("fresh: a list is no older than its request allows")
	ErrExact        = errors.New("exact: a list is etcd's state at its revision")
	ErrOrdered      = errors.New("ordered: a watch's revisions never go back")
	ErrUnique       = errors.New("unique: no event comes twice")
	ErrAtomic       = errors.New("atomic: a revision comes whole")
	ErrReliable     = errors.New("reliable: between two events, none is missing or made up")
	ErrResumable    = errors.New("resumable: a watch goes on from its revision, unless that is compacted")
	ErrBookmarkable = errors.New("bookmarkable: a bookmark comes after every event up to its revision")
)

// Check returns every promise that the history breaks.
func (h History) Check() error {
	broken := []error{h.linearizable(), h.excused()}
	for _, l := range h.Lists {
		if l.Revision < l.AtLeast {
			broken = append(broken, fmt.Errorf("%w: got %d, want at least %d", ErrFresh, l.Revision, l.AtLeast))
		}
		if want := h.Truth.At(l.Revision, l.Selector); !slices.Equal(want, l.Items) {
			broken = append(broken, fmt.Errorf("%w: at %d got %v, want %v", ErrExact, l.Revision, l.Items, want))
		}
	}
	for _, w := range h.Watches {
		got := slices.DeleteFunc(slices.Clone(w.Events), func(e Event) bool { return e.Type == watch.Bookmark })
		c := comparison{w, got, h.Truth.After(w.From, w.Selector)}
		if err := errors.Join(c.ordered(), c.unique(), c.atomic(), c.reliable(), c.resumable(), c.bookmarkable()); err != nil {
			broken = append(broken, fmt.Errorf("the watch of %q from %d, which ended with %q: %w", w.Selector, w.From, w.Error, err))
		}
	}
	return errors.Join(broken...)
}

func (h History) linearizable() error {
	stored := map[string]bool{}
	for _, c := range h.Truth.Changes {
		stored[c.New.Value] = true
	}
	byKey := map[string][]porcupine.Operation{}
	for _, op := range h.Operations {
		if op.Failed && op.Verb == Put && !stored[op.Wrote] {
			continue
		} else if op.Failed {
			op.Return = math.MaxInt64 // it may take effect at any later time
		}
		byKey[op.Key] = append(byKey[op.Key], porcupine.Operation{Input: op, Call: op.Call, Return: op.Return})
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		register := porcupine.Model{
			Init: func() any { return h.Truth.Base[key].Value },
			Step: func(state, input, _ any) (bool, any) {
				op := input.(Operation)
				if op.Verb == Get {
					return op.Saw == state, state
				}
				return op.Failed || op.Saw == state, op.Wrote
			},
		}
		if result := porcupine.CheckOperationsTimeout(register, byKey[key], time.Minute); result != porcupine.Ok {
			return fmt.Errorf("%w: the operations on %s are %s", ErrLinearizable, key, result)
		}
	}
	return nil
}

// comparison has a watch's events without the bookmarks, beside those that it is owed.
type comparison struct {
	Watch
	got, owed []Event
}

func (c comparison) ordered() error {
	last := c.From
	for _, e := range c.Events {
		if e.Revision < last {
			return fmt.Errorf("%w: %v came after revision %d", ErrOrdered, e, last)
		}
		last = e.Revision
	}
	return nil
}

func (c comparison) unique() error {
	seen := map[Event]bool{}
	for _, e := range c.got {
		if seen[e] {
			return fmt.Errorf("%w: %v", ErrUnique, e)
		}
		seen[e] = true
	}
	return nil
}

func (c comparison) atomic() error {
	missing := map[int64]int{}
	for _, e := range c.owed {
		missing[e.Revision]++
	}
	for _, e := range c.got {
		missing[e.Revision]--
	}
	for _, e := range c.got {
		// A client may stop reading wherever it likes.
		stopped := !c.Closed && e.Revision == c.got[len(c.got)-1].Revision
		if missing[e.Revision] > 0 && !stopped {
			return fmt.Errorf("%w: revision %d lacks %d events", ErrAtomic, e.Revision, missing[e.Revision])
		}
	}
	return nil
}

func (c comparison) reliable() error {
	if len(c.got) == 0 {
		return nil
	}
	first := slices.Index(c.owed, c.got[0])
	for i, e := range c.got {
		if first < 0 || first+i >= len(c.owed) || c.owed[first+i] != e {
			return fmt.Errorf("%w: event %d is %v", ErrReliable, i, e)
		}
	}
	return nil
}

func (c comparison) resumable() error {
	if len(c.got) > 0 && (len(c.owed) == 0 || c.got[0] != c.owed[0]) {
		return fmt.Errorf("%w: it starts with %v", ErrResumable, c.got[0])
	}
	return nil
}

func (c comparison) bookmarkable() error {
	delivered := 0
	for _, e := range c.Events {
		if e.Type != watch.Bookmark {
			delivered++
		} else if delivered < len(c.owed) && c.owed[delivered].Revision <= e.Revision {
			return fmt.Errorf("%w: %d came before %v", ErrBookmarkable, e.Revision, c.owed[delivered])
		}
	}
	return nil
}

// Position is the last revision that the client has heard of.
func (w Watch) Position() int64 {
	if len(w.Events) == 0 {
		return w.From
	}
	return w.Events[len(w.Events)-1].Revision
}
