// Package poll is a view's source that can only be asked for all its objects.
package poll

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
	"k8s.io/client-go/util/workqueue"

	"github.com/freshet-io/freshet/internal/base/coalesce"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/source"
)

// Config is view.Poll.
type Config[S any] struct {
	List     func(context.Context) ([]S, error)
	Every    time.Duration
	Timeout  time.Duration
	LookUp   func(ctx context.Context, namespace, name string) (obj S, found bool, err error)
	Lateness time.Duration
}

func (c Config[S]) withDefaults() Config[S] {
	c.Every = cmp.Or(c.Every, 30*time.Second)
	c.Timeout = cmp.Or(c.Timeout, time.Minute)
	c.Lateness = cmp.Or(c.Lateness, 2*time.Minute)
	return c
}

// MaxLag bounds how far a consistent read is behind the truth.
func (c Config[S]) MaxLag(served *source.Served) time.Duration {
	c = c.withDefaults()
	return served.AgeLimit(c.Every+c.Timeout) + c.Lateness
}

// Open starts to poll, until the group is closed.
func Open[S any](config Config[S], m *source.Mapper[S], running *group.Group) (source.Opened, error) {
	if config.List == nil || config.Every < 0 || config.Timeout < 0 || config.Lateness < 0 {
		return source.Opened{}, errors.New("a poll needs List, and no negative duration")
	}
	if !m.Rename.IsZero() {
		return source.Opened{}, errors.New("a poll takes no Rename, as its Convert gives the names")
	}
	config = config.withDefaults()
	store, opened := memstore.New(m.Served, config.Every+config.Timeout)
	p := &poller[S]{Config: config, mapper: m, store: store}
	p.lists.MaxAbandoned = 1
	if config.LookUp != nil {
		p.startLookUps(running)
	}
	running.Go(p.run)
	return opened, nil
}

// poller writes polls and look-ups to a store.
type poller[S any] struct {
	Config[S]
	mapper *source.Mapper[S]
	store  *memstore.Store
	lists  source.Caller[[]S]

	// lookUps orders the look-ups of each key, so that an older answer cannot follow a newer one.
	lookUps coalesce.Keyed[string, struct{}]
	// lookUpCalls gives nil for an object that is not found.
	lookUpCalls source.Caller[*S]
	// queue has the keys that polls want looked up. It is nil if there is no LookUp.
	queue workqueue.TypedInterface[string]

	// The rest belongs to the goroutine that polls.

	// badItems has the items of the last poll that could not be converted.
	badItems []S
	// suspects has the keys that went missing as one of those appeared.
	suspects sets.Set[string]
}

// export is the result of one poll, converted.
type export[S any] struct {
	items map[string]storage.Item
	// ambiguous has the keys that it has twice, in two ways.
	ambiguous sets.Set[string]
	badItems  []S
}

func (p *poller[S]) run(ctx context.Context) {
	var pause time.Duration
	for group.Sleep(ctx, pause) {
		err := p.poll(ctx)
		_ = p.mapper.Report(ctx, err) // the next poll is the retry
		pause = p.Every
		// Nothing is served until a poll succeeds, so the first is retried sooner.
		if !p.store.IsFilled() {
			pause = min(pause, time.Second)
		}
	}
}

func (p *poller[S]) poll(ctx context.Context) error {
	began := time.Now()
	call, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	sources, err := p.lists.Do(call, "the poll of "+p.mapper.Resource.String(), func() ([]S, error) { return p.List(call) })
	if err != nil {
		return err
	}
	read, faults := p.convert(sources)
	certain, toLookUp := p.split(read, began)
	p.store.HasSkipped.Store(faults != nil)
	p.store.Commit(certain...) // an edit that no longer applies has lost to a look-up
	p.store.MarkSynced(began)
	for _, key := range toLookUp {
		p.queue.Add(key)
	}
	return faults
}

// convert goes on past bad items. Its error counts them, and has the first.
func (p *poller[S]) convert(sources []S) (export[S], error) {
	read := export[S]{items: make(map[string]storage.Item, len(sources)), ambiguous: sets.New[string]()}
	var first error
	for i, original := range sources {
		key, obj, err := p.mapper.Serve(memstore.Prefix, original, types.NamespacedName{})
		earlier, twice := read.items[key]
		switch {
		case err != nil:
			read.badItems = append(read.badItems, original)
			first = cmp.Or(first, fmt.Errorf("item %d: %w", i, err))
		case twice && !reflect.DeepEqual(earlier.Object, obj):
			read.ambiguous.Insert(key)
			first = cmp.Or(first, fmt.Errorf("item %d: %s comes twice", i, strings.TrimPrefix(key, memstore.Prefix+"/")))
		case obj != nil:
			read.items[key] = storage.Item{Stamp: storage.Stamp{Key: key}, Object: obj}
		}
	}
	if first != nil {
		first = fmt.Errorf("%d items of the poll were skipped, first %w", len(read.badItems)+len(read.ambiguous), first)
	}
	return read, first
}

// split divides what a poll would change into what it may, and the keys that a look-up must decide.
func (p *poller[S]) split(read export[S], began time.Time) (certain []memstore.Edit, toLookUp []string) {
	newlyBad := p.hasNew(read.badItems)
	suspects := sets.New[string]()
	for _, e := range p.store.Differences(read.items) {
		key := e.To.Key
		LookedUp := e.From != nil && !e.From.LookedUp.IsZero()
		missing := e.Changes && !e.To.Exists()
		switch {
		case LookedUp && !e.Changes && began.Sub(e.From.LookedUp) < p.Lateness:
			// Keep trusting the look-up until Lateness has passed: a later poll may still return older data.
		case p.queue != nil && (missing || LookedUp && e.Changes || read.ambiguous.Has(key)):
			toLookUp = append(toLookUp, key)
		case read.ambiguous.Has(key):
		case missing && (newlyBad || len(read.badItems) > 0 && p.suspects.Has(key)):
			suspects.Insert(key)
		default:
			certain = append(certain, e)
		}
	}
	p.badItems, p.suspects = read.badItems, suspects
	return certain, toLookUp
}

// hasNew reports whether some of these were not in the last poll. An item that was
// there stood beside all of that poll's objects, so it cannot be one of them.
func (p *poller[S]) hasNew(badItems []S) bool {
	const mostCompared = 100
	if len(badItems) > min(len(p.badItems), mostCompared) {
		return true
	}
	unmatched := slices.Clone(p.badItems)
	for _, item := range badItems {
		at := slices.IndexFunc(unmatched, func(old S) bool { return reflect.DeepEqual(old, item) })
		if at < 0 {
			return true
		}
		unmatched = slices.Delete(unmatched, at, at+1)
	}
	return false
}
