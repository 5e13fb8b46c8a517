// Package join derives a view's objects from several sources, and follows what its users may see.
//
//	first source ──┐
//	joined sources ┴─ subscriptions ─▶ queues of steps ─▶ Engine ─▶ memstore ─▶ the view's cache
//
// Each source is a cache of its own. A conversion reads the joined ones through a Lookup, which
// records its dependencies, and it runs again when one of those changes. A request's access
// is recorded in the same way, and its watch ends when one of those changes.
//
// Where all sources count on one counter, a step is applied only once every source is complete up to its
// revision. That revision is the frontier. Each state of the view is then one that the host had, under the
// host's revision, on every replica. A read that cannot wait for the frontier works its answer out by itself: see Reading.
package join

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/freshet-io/freshet/internal/base/coalesce"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/metadata"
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
	// ServedID returns the name that one of those has in the view, unless Many is set.
	ServedID func(types.NamespacedName) (types.NamespacedName, bool)
	// AnyNamespace says that an object may be served in another namespace than its origin's.
	AnyNamespace bool
	// Sources and Indexes are those that a Lookup may read.
	Sources []*Source
	Indexes []*Index
	// ConvertsJoined and DecidesJoined say that conversions, and access, may read those.
	ConvertsJoined, DecidesJoined bool

	Writable bool
	// HostRevisions is the author's word that the sources count on one counter. OwnRevisions has steps applied as they arrive, even if they do.
	HostRevisions, OwnRevisions bool
	// AccessChanges is for a view with changes that have no place in the host's order.
	AccessChanges bool
}

// all returns each source once. The first comes first.
func (c *Config) all() (all []*Source) {
	named := append([]*Source{c.First}, c.Sources...)
	for _, ix := range c.Indexes {
		named = append(named, ix.Source)
	}
	for _, s := range named {
		if s != nil && !slices.Contains(all, s) {
			all = append(all, s)
		}
	}
	return all
}

// Engine is safe for concurrent use. Each source has a goroutine that applies its changes. A consistent read applies them too.
//
// Invariant: while mu is free, and the engine is ready and has no gap, the store has the conversion of the inputs' applied steps.
type Engine struct {
	Config
	Access *Tracker
	// cache is the view's.
	cache *cache.Cache
	// first is nil, or the input of First. inputs has it too.
	first   *input
	inputs  []*input
	inputOf map[*Source]*input
	// stampReads lets readings share their calls to the host, and stampReaders counts those who wait for one.
	stampReads   coalesce.Keyed[stampQuery, metadata.Page]
	stampReaders atomic.Int64
	// agreedAt is the revision at which the counters were last found in order. movedTogether says that they were at another too.
	agreedAt      atomic.Int64
	movedTogether atomic.Bool

	// These four spare a read that may be stale the wait for a long conversion.
	// published is nil while the engine is not ready. failures has those of failed, and only grows in place.
	published         atomic.Pointer[publication]
	failures          atomic.Pointer[[]failure]
	crossesNamespaces atomic.Bool
	// firstWaits says that a step of the first source waits for the frontier.
	firstWaits atomic.Bool

	mu sync.Mutex
	// closed says that the sources may be gone.
	closed bool
	order  order
	// revision is the frontier, and oldest the first revision that this history serves. Both are for onHost.
	revision, oldest int64
	// hasGap says that steps were lost, so the store stands still until the next begin. gaps counts such losses.
	hasGap bool
	gaps   int
	// doubted says that a reader has met a revision which does not fit one counter.
	doubted bool
	// origins is by the key in the first source.
	origins map[string]origin
	// readers has the origins that have read each dependency.
	readers map[dependency]sets.Set[string]
	// claims has the origins that give each served key. The first in key order is served.
	claims map[string][]string
	// failed has the origins whose objects are unknown.
	failed map[string]failure
	// changed is closed whenever an input has moved, or more is wanted of one.
	changed chan struct{}
}

// publication is what a request needs to know of the engine. It never changes.
type publication struct {
	sources          sources
	order            order
	revision, oldest int64
	hasGap           bool
}

// Open opens the sources. The caller must Start the engine.
func Open(config Config) (*Engine, error) {
	e := &Engine{Config: config, Access: newTracker(config.Store), inputOf: map[*Source]*input{}, changed: make(chan struct{})}
	e.failures.Store(new([]failure))
	for _, ix := range config.Indexes {
		if ix.Label != nil && len(validation.IsQualifiedName(*ix.Label)) > 0 {
			return nil, fmt.Errorf("no label has the key %q", *ix.Label)
		}
	}
	for _, s := range config.all() {
		opened, err := s.acquire()
		if err != nil {
			e.release()
			return nil, fmt.Errorf("opening %s: %w", s.Name, err)
		}
		e.inputOf[s] = newInput(s, opened, len(e.inputs), config.Indexes)
		e.inputs = append(e.inputs, e.inputOf[s])
	}
	e.first = e.inputOf[config.First]
	if config.HostRevisions && !e.mayShareCounter() {
		e.release()
		return nil, errors.New("a poll or FromListerWatcher has none of its host's revisions")
	}
	return e, nil
}

func (e *Engine) release() {
	for _, in := range e.inputs {
		in.source.release()
	}
}

// Start follows the sources until the group is closed. served is the cache that follows the store.
func (e *Engine) Start(served *cache.Cache, running *group.Group) {
	e.cache = served
	e.stampReads = coalesce.Keyed[stampQuery, metadata.Page]{Call: readStamps, Running: running, Timeout: readTimeout}
	if e.mayShareCounter() {
		running.Go(e.supervise)
		for _, in := range e.inputs {
			running.Go(func(ctx context.Context) { e.prove(ctx, in) })
		}
	} else {
		e.update(func() { e.order = byArrival })
	}
	for _, in := range e.inputs {
		running.Go(func(ctx context.Context) { e.follow(ctx, in) })
	}
}

// Ready fails until each source has been read.
func (e *Engine) Ready() error {
	_, err := e.current()
	return err
}

func (e *Engine) current() (*publication, error) {
	if now := e.published.Load(); now != nil {
		return now, nil
	}
	for _, in := range e.inputs {
		if in.Server.ReadinessCheck() != nil {
			return nil, apierrors.NewTooManyRequests(fmt.Sprintf("the view has not been able to read %s yet", in.source.Name), 1)
		}
	}
	return nil, errStarting()
}

// OnHost reports whether a ready view has its host's revisions. Once it has none, that stays so.
func (e *Engine) OnHost() bool {
	now := e.published.Load()
	return now == nil || now.order == onHost
}

// Age is that of the oldest source.
func (e *Engine) Age() (age time.Duration) {
	for _, in := range e.inputs {
		age = max(age, in.age())
	}
	return age
}

// update changes the engine, applies what is due, and wakes those who wait.
func (e *Engine) update(change func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change()
	e.advance()
	close(e.changed)
	e.changed = make(chan struct{})
}

// waitFor reports whether a condition has held in time. It is tested under the lock.
func (e *Engine) waitFor(ctx context.Context, timeout time.Duration, holds func() bool) bool {
	expired := time.After(timeout)
	for {
		e.mu.Lock()
		done, changed := holds(), e.changed
		e.mu.Unlock()
		if done {
			return true
		}
		select {
		case <-changed:
		case <-expired:
			return false
		case <-ctx.Done():
			return false
		}
	}
}
