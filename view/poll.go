package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/storage"
)

// Poll describes a source that can only be asked for all its objects.
type Poll[S any] struct {
	// List returns them all. It is required, and never called twice at once. After
	// an error the view stays as it was.
	//
	// An item that cannot be converted is skipped, counted and logged. An object
	// that goes missing as such an item appears may be that item, so it stays. One
	// that is listed twice, in two ways, stays as it was.
	List func(context.Context) ([]S, error)
	// Every is the pause between two calls of List. The default is 30 s. Each call
	// costs a conversion and a comparison of every object.
	Every time.Duration
	// Timeout bounds each call. The default is one minute.
	Timeout time.Duration

	// LookUp returns one object by its served name, and is trusted over List. It is
	// optional, and may be called concurrently for different names. It is called:
	//   - for a get, list or watch that is pinned to one name, if that is consistent
	//     or the view lacks the object;
	//   - after a poll, for each object that the poll lacks or has twice, and each on
	//     which it contradicts a look-up.
	LookUp func(ctx context.Context, namespace, name string) (obj S, found bool, err error)
	// Lateness is how old the state that List returns can be. For so long after a
	// look-up, no poll can undo it. The default is two minutes.
	Lateness time.Duration
}

// FromPoll derives a view from a function that is called at start and then at
// intervals, however many clients there are.
//
// A consistent read has the last poll that succeeded, and every look-up since.
// Revisions hold for one run of one server; any other gets 410.
func FromPoll[S any](poll Poll[S]) Source[S] {
	poll.Every = cmp.Or(poll.Every, 30*time.Second)
	poll.Timeout = cmp.Or(poll.Timeout, time.Minute)
	poll.Lateness = cmp.Or(poll.Lateness, 2*time.Minute)
	return Source[S]{func(m *mapper[S], running *group.Group) (*origin, error) {
		if poll.List == nil || poll.Every < 0 || poll.Timeout < 0 || poll.Lateness < 0 {
			return nil, errors.New("a poll needs List, and no negative duration")
		}
		if !m.rename.isZero() {
			return nil, errors.New("a poll takes no Rename, as its Convert gives the names")
		}
		o := newLedgerOrigin()
		p := &poller[S]{Poll: poll, mapper: m, ledger: o.ledger, currency: o.currency, lists: calls[[]S]{maxAbandoned: 1}}
		if poll.LookUp != nil {
			finder := newFinder(poll, m, o.ledger)
			o.lookUp = finder.forRequest
			p.doubts = newDoubts(running, finder.forPoll)
		}
		running.Go(p.run)
		return o, nil
	}}
}

// poller writes polls to a ledger. It has one goroutine.
type poller[S any] struct {
	Poll[S]
	mapper   *mapper[S]
	ledger   *ledger
	currency *currency
	lists    calls[[]S]
	// doubts is nil if there is no LookUp.
	doubts *doubts

	// nameless has the items of the last poll that could not be converted.
	nameless []S
	// suspects has the keys that went missing as one of those appeared.
	suspects sets.Set[string]
}

// export is the result of one poll, converted.
type export[S any] struct {
	items map[string]storage.Item
	// ambiguous has the keys that it has twice, in two ways.
	ambiguous sets.Set[string]
	nameless  []S
}

func (p *poller[S]) run(ctx context.Context) {
	var pause time.Duration
	for group.Sleep(ctx, pause) {
		err := p.poll(ctx)
		_ = p.mapper.report(ctx, err) // the next poll is the retry
		pause = p.Every
		// Nothing is served until a poll succeeds, so the first is retried sooner.
		if !p.ledger.isFilled() {
			pause = min(pause, time.Second)
		}
	}
}

func (p *poller[S]) poll(ctx context.Context) error {
	began := time.Now()
	call, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	sources, err := p.lists.do(call, "the poll of "+p.mapper.resource.String(), func() ([]S, error) { return p.List(call) })
	if err != nil {
		return err
	}
	read, faults := p.convert(sources)
	certain, doubted := p.judge(read, began)
	p.ledger.commit(certain...) // an edit that no longer applies has lost to a look-up
	p.ledger.markFilled()
	p.currency.confirm(began)
	for _, key := range doubted {
		p.doubts.add(key)
	}
	return faults
}

// convert goes on past bad items. Its error counts them, and has the first.
func (p *poller[S]) convert(sources []S) (export[S], error) {
	read := export[S]{items: make(map[string]storage.Item, len(sources)), ambiguous: sets.New[string]()}
	var first error
	for i, source := range sources {
		key, obj, err := p.mapper.serve(ledgerPrefix, source, types.NamespacedName{})
		earlier, twice := read.items[key]
		switch {
		case err != nil:
			read.nameless = append(read.nameless, source)
			first = cmp.Or(first, fmt.Errorf("item %d: %w", i, err))
		case twice && !reflect.DeepEqual(earlier.Object, obj):
			read.ambiguous.Insert(key)
			first = cmp.Or(first, fmt.Errorf("item %d: %s comes twice", i, strings.TrimPrefix(key, ledgerPrefix+"/")))
		case obj != nil:
			read.items[key] = storage.Item{Stamp: storage.Stamp{Key: key}, Object: obj}
		}
	}
	if first != nil {
		first = fmt.Errorf("%d items of the poll were skipped, first %w", len(read.nameless)+len(read.ambiguous), first)
	}
	return read, first
}

// judge splits what a poll would change into what it may, and the keys that a look-up must decide.
func (p *poller[S]) judge(read export[S], began time.Time) (certain []edit, doubted []string) {
	newlyNameless := p.hasNew(read.nameless)
	suspects := sets.New[string]()
	for _, e := range p.ledger.differences(read.items) {
		key := e.to.Key
		lookedUp := e.from != nil && !e.from.lookedUp.IsZero()
		missing := e.changes && !e.to.exists()
		switch {
		case lookedUp && !e.changes && began.Sub(e.from.lookedUp) < p.Lateness:
			// That it agrees proves nothing: it may be older than the next poll, which does not.
		case p.doubts != nil && (missing || lookedUp && e.changes || read.ambiguous.Has(key)):
			doubted = append(doubted, key)
		case read.ambiguous.Has(key):
		case missing && (newlyNameless || len(read.nameless) > 0 && p.suspects.Has(key)):
			suspects.Insert(key)
		default:
			certain = append(certain, e)
		}
	}
	p.nameless, p.suspects = read.nameless, suspects
	return certain, doubted
}

// hasNew reports whether some of these were not in the last poll. One that was
// stood beside that poll's objects, so it is none of them.
func (p *poller[S]) hasNew(nameless []S) bool {
	const mostCompared = 100
	if len(nameless) > min(len(p.nameless), mostCompared) {
		return true
	}
	unmatched := slices.Clone(p.nameless)
	for _, item := range nameless {
		at := slices.IndexFunc(unmatched, func(old S) bool { return reflect.DeepEqual(old, item) })
		if at < 0 {
			return true
		}
		unmatched = slices.Delete(unmatched, at, at+1)
	}
	return false
}
