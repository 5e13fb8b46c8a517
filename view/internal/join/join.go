// Package join derives a view's objects from several sources, and follows what its users may see.
//
//	first source ──┐
//	joined sources ┴─ subscriptions ─▶ Engine ─▶ memstore ─▶ the view's cache
//
// Each source is a cache of its own. A conversion reads the joined ones through a Lookup, which
// records its dependencies, and it runs again when one of those changes. A request's access
// is recorded in the same way, and its watch ends when one of those changes.
package join

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/source"
)

// Config describes an engine.
type Config struct {
	Served *source.Served
	Store  *memstore.Store
	// First has the objects to convert. It is nil if the store has another writer, and the engine only follows access.
	First *Source
	// Convert returns what one of those is served as, under the store's keys. It returns
	// an error only if Many is set. Otherwise the key is known, and a failure is a bad item.
	Convert func(*Lookup, types.NamespacedName, storage.Item) ([]storage.Item, error)
	Many    bool
	// Sources and Indexes are those that a Lookup may read.
	Sources []*Source
	Indexes []*Index
}

// All returns each source once.
func (c *Config) All() []*Source {
	all := sets.New(c.Sources...).Insert(c.First)
	for _, ix := range c.Indexes {
		all.Insert(ix.Source)
	}
	return all.Delete(nil).UnsortedList()
}

// Engine is safe for concurrent use. Each source has a goroutine that applies its changes. A consistent read applies them too.
//
// Invariant: while mu is free and the engine has started, the store has the conversion of the inputs' states.
type Engine struct {
	Config
	Access *Tracker
	// first is nil, or the input of First. inputs has it too.
	first  *input
	inputs map[*Source]*input

	mu sync.RWMutex
	// started says that each input has a state, and closed that the sources may be gone.
	started, closed bool
	// origins is by the key in the first source.
	origins map[string]origin
	// readers has the origins that have read each dependency.
	readers map[dependency]sets.Set[string]
	// claims has the origins that give each served key. The first in key order is served.
	claims map[string][]string
	// failed has the origins whose objects are unknown.
	failed map[string]error
	// applied is closed whenever an input has been brought up to date.
	applied chan struct{}
}

// origin is what the last conversion of an object of the first source has read and given.
type origin struct {
	read []dependency
	keys []string
}

// Start opens the sources, and follows them until the group is closed.
func Start(config Config, running *group.Group) (*Engine, error) {
	e := &Engine{
		Config: config, Access: newTracker(config.Store), inputs: map[*Source]*input{}, applied: make(chan struct{}),
		origins: map[string]origin{}, readers: map[dependency]sets.Set[string]{}, claims: map[string][]string{}, failed: map[string]error{},
	}
	for _, s := range config.All() {
		opened, err := s.acquire()
		if err != nil {
			for acquired := range e.inputs {
				acquired.release()
			}
			return nil, fmt.Errorf("opening %s: %w", s.Name, err)
		}
		e.inputs[s] = &input{source: s, Cached: opened, indexes: map[*Index]*indexTree{}}
	}
	for _, ix := range config.Indexes {
		e.inputs[ix.Source].indexes[ix] = newIndexTree()
	}
	e.first = e.inputs[config.First]
	e.started = len(e.inputs) == 0
	for _, in := range e.inputs {
		running.Go(func(ctx context.Context) { e.follow(ctx, in) })
	}
	return e, nil
}

// Ready fails until each source has been read.
func (e *Engine) Ready() error {
	e.mu.RLock()
	defer e.mu.RUnlock()
	for s, in := range e.inputs {
		if in.state == nil {
			return apierrors.NewTooManyRequests(fmt.Sprintf("the view has not been able to read %s yet", s.Name), 1)
		}
	}
	return nil
}

// Age is that of the oldest source.
func (e *Engine) Age() (age time.Duration) {
	for _, in := range e.inputs {
		age = max(age, in.age())
	}
	return age
}

// start converts everything, once the last input has a state.
func (e *Engine) start() {
	for _, in := range e.inputs {
		if in.state == nil {
			return
		}
	}
	e.started = true
	if e.first != nil {
		e.convert(sets.New(differences(emptyState, e.first.state, e.first.root())...))
		e.Store.MarkSynced(time.Now())
		e.Store.LastSync.Watching() // Each source judges its own age.
	}
}

// apply moves an input to a state in which these keys differ.
func (e *Engine) apply(in *input, state *index.State, keys []string) {
	changed, everything := in.moveTo(state, keys)
	if !e.started {
		e.start()
		return
	}
	// Watches end first, so that none sees a change that came after its user's access changed.
	if in.readByAccess.Load() {
		if everything {
			changed = append(changed, dependency{source: in.source})
		}
		e.Access.changed(changed)
	}
	dirty := sets.New[string]()
	if in == e.first {
		dirty.Insert(keys...)
	}
	for _, d := range changed {
		dirty.Insert(e.readers[d].UnsortedList()...)
	}
	if everything && in.readByConvert {
		for key := range e.origins {
			dirty.Insert(key)
		}
	}
	e.convert(dirty)
}

// convert brings the store up to date with some origins. It takes all of them
// together, so an object that one gives up and another takes over is never deleted.
func (e *Engine) convert(dirty sets.Set[string]) {
	results := map[string]map[string]storage.Item{}
	touched := sets.New[string]()
	for key := range dirty {
		touched.Insert(e.origins[key].keys...)
		results[key] = e.reconvert(key)
		touched.Insert(e.origins[key].keys...)
	}
	var edits []memstore.Edit
	for key := range touched {
		item := storage.Item{Stamp: storage.Stamp{Key: key}}
		if claims := e.claims[key]; len(claims) > 0 {
			winner := slices.Min(claims)
			if results[winner] == nil {
				results[winner] = e.reconvert(winner) // Only a served object is held.
			}
			if given, ok := results[winner][key]; ok {
				item = given
			}
			e.reportTwins(key, claims)
		}
		if edit := memstore.Propose(e.Store.Get(key), item); edit.Changes {
			edits = append(edits, edit)
		}
	}
	e.Store.Commit(edits...)
}

func (e *Engine) reportTwins(key string, claims []string) {
	if len(claims) > 1 {
		e.Served.Metrics.SourceFailed(fmt.Errorf("%s comes from each of %v, and the first is served",
			strings.TrimPrefix(key, memstore.Prefix+"/"), slices.Sorted(slices.Values(claims))))
	}
}

// reconvert replaces an origin, and returns its objects by key.
func (e *Engine) reconvert(key string) map[string]storage.Item {
	before := e.origins[key]
	e.forget(key)
	given := map[string]storage.Item{}
	entry := e.first.state.Get(key)
	if entry == nil {
		return given
	}
	lookup := &Lookup{engine: e, locked: true}
	items, err := e.Convert(lookup, source.IDOfKey(e.first.Prefix, key), *entry.Item())
	if err != nil {
		items = e.fail(key, before.keys, err)
	}
	now := origin{read: lookup.end()}
	for _, item := range items {
		if _, twice := given[item.Key]; twice {
			e.reportTwins(item.Key, []string{key, key})
		} else if item = e.Served.Admit(item); source.Present(item) {
			given[item.Key] = item
			now.keys = append(now.keys, item.Key)
		}
	}
	e.remember(key, now)
	return given
}

// fail turns what an origin gave into bad items. Their absence would pass for a deletion.
func (e *Engine) fail(key string, gave []string, cause error) (bad []storage.Item) {
	err := fmt.Errorf("unable to convert %q for %s: %w", source.IDOfKey(e.first.Prefix, key), e.Served.Resource, cause)
	e.Served.Metrics.SourceFailed(err)
	if e.Served.SkipBadObjects {
		return nil
	}
	e.failed[key] = err
	for _, served := range gave {
		bad = append(bad, storage.Item{Stamp: storage.Stamp{Key: served}, Err: err})
	}
	return bad
}

// Incomplete returns the error of an origin that may have objects which the store lacks, or nil.
func (e *Engine) Incomplete(restricted bool) error {
	e.mu.RLock()
	defer e.mu.RUnlock()
	for _, err := range e.failed {
		if restricted {
			err = errors.New("an object cannot be converted; the server's log names it")
		}
		return apierrors.NewInternalError(err)
	}
	return nil
}

func (e *Engine) remember(key string, o origin) {
	e.origins[key] = o
	for _, served := range o.keys {
		e.claims[served] = append(e.claims[served], key)
	}
	namespace := source.IDOfKey(e.first.Prefix, key).Namespace
	for _, d := range o.read {
		if e.readers[d] == nil {
			e.readers[d] = sets.New[string]()
		}
		e.readers[d].Insert(key)
		in := e.inputs[d.source]
		in.readByConvert = true
		in.readAcrossNamespaces = in.readAcrossNamespaces || d.namespace != namespace
	}
}

func (e *Engine) forget(key string) {
	o := e.origins[key]
	delete(e.origins, key)
	delete(e.failed, key)
	for _, served := range o.keys {
		e.claims[served] = slices.DeleteFunc(e.claims[served], func(claim string) bool { return claim == key })
		if len(e.claims[served]) == 0 {
			delete(e.claims, served)
		}
	}
	for _, d := range o.read {
		if e.readers[d].Delete(key).Len() == 0 {
			delete(e.readers, d)
		}
	}
}
