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
	// First has the objects to convert. It is nil if a poll or a list-watch writes to Store, and the engine only tracks
	// access.
	First *Source
	// Convert returns the served objects of an origin, under Store's keys. It returns an error only if Many is set.
	// Otherwise the served key is known, and a failure is returned as a bad item.
	Convert func(*Lookup, types.NamespacedName, storage.Item) ([]storage.Item, error)
	Many    bool
	// ServedID returns an origin's name in the view. It is not used if Many is set.
	ServedID func(types.NamespacedName) (types.NamespacedName, bool)
	// AnyNamespace says that an object may be served in another namespace than its origin's.
	AnyNamespace bool
	// Sources and Indexes are what a Lookup may read.
	Sources []*Source
	Indexes []*Index
	// ConvertsJoined says that conversions may make look-ups, and DecidesJoined that access may.
	ConvertsJoined, DecidesJoined bool

	Writable bool
	// HostRevisions declares that the sources share one counter. OwnRevisions applies steps as they arrive, even if they
	// do.
	HostRevisions, OwnRevisions bool
	// AccessChanges says that the author reports changes of access. They have no revision at the host, so the view needs
	// its own.
	AccessChanges bool
}

// all returns each source once, beginning with First.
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

// Engine keeps a store equal to the conversion of its sources. It is safe for concurrent use. Each source has a
// goroutine that applies its changes, and a consistent read applies them too.
//
// Invariant: while mu is free, and the engine is ready and has no gap, the store has the conversion of the inputs'
// applied steps.
type Engine struct {
	Config
	Access *Tracker
	// cache is the view's cache, which follows Store.
	cache *cache.Cache
	// first is the input of First, or nil. It is also among inputs.
	first   *input
	inputs  []*input
	inputOf map[*Source]*input
	// stampReads lets readings share their calls to the host. stampReaders counts the readings that wait for such a call.
	stampReads   coalesce.Keyed[stampQuery, metadata.Page]
	stampReaders atomic.Int64
	// agreedAt is the revision at which the sources last seemed to share a counter. movedTogether says that they seemed so
	// at two different revisions, which rules out chance.
	agreedAt      atomic.Int64
	movedTogether atomic.Bool

	// The next four fields need no lock, so a read that may be stale does not wait for a long conversion. published is nil
	// while the engine is not ready. failures has the values of failed, and is only appended to or replaced.
	published         atomic.Pointer[publication]
	failures          atomic.Pointer[[]failure]
	crossesNamespaces atomic.Bool
	// firstWaits says that a step of the first source waits for the frontier.
	firstWaits atomic.Bool

	mu sync.Mutex
	// closed says that the sources may be gone.
	closed bool
	order  order
	// revision is the frontier, and oldest is the first revision that can be served. Both apply to the order onHost.
	revision, oldest int64
	// hasGap says that steps were lost, so the store stands still until begin fills it again. gaps counts such losses.
	hasGap bool
	gaps   int
	// doubted says that a reader has met a revision which does not fit one counter.
	doubted bool
	// origins has each origin's last conversion, by its key in the first source.
	origins map[string]origin
	// readers has the origins that have read each dependency.
	readers map[dependency]sets.Set[string]
	// claims has the origins that give each served key. The origin with the lowest key wins.
	claims map[string][]string
	// failed has the origins whose objects are unknown.
	failed map[string]failure
	// changed is closed and replaced at each update, to wake those who wait.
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

// OnHost reports whether a ready view has its host's revisions. A view that has lost them never gets them back.
func (e *Engine) OnHost() bool {
	now := e.published.Load()
	return now == nil || now.order == onHost
}

// Age returns the age of the source that is furthest behind.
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

// waitFor reports whether a condition became true before the timeout. It calls holds under the lock.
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
