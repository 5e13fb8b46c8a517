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
	"fmt"
	"sync"
	"sync/atomic"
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
	// AnyNamespace says that an object may be served in another namespace than its origin's.
	AnyNamespace bool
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
// Invariant: while mu is free and the engine is ready, the store has the conversion of the inputs' states.
type Engine struct {
	Config
	Access *Tracker
	// first is nil, or the input of First. inputs has it too.
	first  *input
	inputs map[*Source]*input
	// These three spare a read that may be stale the wait for a long conversion.
	// ready says that each input has a state. failures has those of failed, and only grows in place.
	ready             atomic.Bool
	failures          atomic.Pointer[[]failure]
	crossesNamespaces atomic.Bool

	mu sync.Mutex
	// closed says that the sources may be gone.
	closed bool
	// inAccess says that catchUpAccess is running.
	inAccess bool
	// origins is by the key in the first source.
	origins map[string]origin
	// readers has the origins that have read each dependency.
	readers map[dependency]sets.Set[string]
	// claims has the origins that give each served key. The first in key order is served.
	claims map[string][]string
	// failed has the origins whose objects are unknown.
	failed map[string]failure
	// applied is closed whenever an input has been brought up to date.
	applied chan struct{}
}

// Start opens the sources, and follows them until the group is closed.
func Start(config Config, running *group.Group) (*Engine, error) {
	e := &Engine{
		Config: config, Access: newTracker(config.Store), inputs: map[*Source]*input{}, applied: make(chan struct{}),
		origins: map[string]origin{}, readers: map[dependency]sets.Set[string]{}, claims: map[string][]string{}, failed: map[string]failure{},
	}
	e.failures.Store(new([]failure))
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
	e.ready.Store(len(e.inputs) == 0)
	for _, in := range e.inputs {
		running.Go(func(ctx context.Context) { e.follow(ctx, in) })
	}
	return e, nil
}

// Ready fails until each source has been read.
func (e *Engine) Ready() error {
	if e.ready.Load() {
		return nil
	}
	for s, in := range e.inputs {
		if in.Server.ReadinessCheck() != nil {
			return apierrors.NewTooManyRequests(fmt.Sprintf("the view has not been able to read %s yet", s.Name), 1)
		}
	}
	return apierrors.NewTooManyRequests("the view is converting its objects", 1)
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
	defer e.ready.Store(true)
	if e.first != nil {
		e.convert(sets.New(differences(emptyState, e.first.state, e.first.root())...))
		e.Store.MarkSynced(time.Now())
		e.Store.LastSync.Watching() // Each source judges its own age.
	}
}

// apply moves an input to a state in which these keys differ.
func (e *Engine) apply(in *input, state *index.State, keys []string) {
	e.catchUpAccess(in)
	changed, everything := in.moveTo(state, keys)
	if !e.ready.Load() {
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
