// Package engine serves reads and watches from memory, in front of a Source.
//
//	source ─ feed ─▶ writer ─▶ edition ───▶ get, list, initial events
//	                   └─────▶ event log ─▶ one cursor per watcher
//
// One goroutine, the writer, applies whole revisions, publishes the result as an
// edition and then wakes the watchers. It waits for no reader.
//
// Four chores run beside it: the auditor compares the cache with its source, the
// healer reads bad entries again, the indexer builds the indexes that reads
// want, and the janitor frees what has had its time.
package engine

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/gates"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/internal/engine/memory"
	"github.com/freshet-io/freshet/internal/engine/metrics"
	"github.com/freshet-io/freshet/internal/engine/shared"
	"github.com/freshet-io/freshet/storage"
)

const defaultHistoryBytes = 128 << 20

// Source is all that an engine needs of the authority behind it.
type Source interface {
	storage.Source
	// GetCurrentResourceVersion returns a revision that has every write before the call.
	GetCurrentResourceVersion(context.Context) (uint64, error)
	// CompactRevision returns the oldest revision that can still be read, as far as is known.
	CompactRevision() int64
}

// Lister answers lists as storage.Interface does.
type Lister interface {
	GetList(context.Context, string, apistorage.ListOptions, runtime.Object) error
}

// Config describes an engine. Package cacher documents the fields that it shares.
type Config struct {
	Source Source
	// Fallback takes the lists that the cache cannot answer. By default, they are
	// answered from a snapshot of Source.
	Fallback Lister
	// ReadThrough is for a source that keeps its revisions, but reports no progress.
	// Where the cache cannot prove that it is fresh, lists and watch-lists share a
	// snapshot of the source. It replaces Fallback, and the periodic comparison.
	ReadThrough bool
	// Upserts says that the live feed cannot tell whether a key existed before a change.
	Upserts bool
	// HideKeys keeps the keys and causes of bad objects out of errors, as some readers may not see them.
	HideKeys bool
	// SourceAge is set for a view, and tells how old its source's state may be.
	SourceAge func() time.Duration

	Features       *feature.Checker
	ResourcePrefix string
	New            func() runtime.Object
	GetAttrs       apistorage.AttrFunc
	GroupResource  schema.GroupResource
	HistoryWindow  time.Duration
	HistoryBytes   int64
	HistoryEvents  int
	PrivateObjects bool
	Indexes        []string
	DecodedObjects bool
	ConsistentGets bool
	Memory         *memory.Bound
}

// Engine is a read-only cache of one resource. It is safe for concurrent use.
//
// Invariant: only the fields from gets on change after New.
type Engine struct {
	config   Config
	gates    gates.Gates
	resource *resource
	metrics  *metrics.Cache
	running  *group.Group

	shelf     *shelf
	fresh     *freshness
	snapshots *snapshots
	// through is nil without ReadThrough.
	through   *through
	declared  []index.Attribute
	wishes    wishes
	fallbacks *rate.Limiter
	notices   notices
	// unpublish takes the engine out of the report.
	unpublish func()
	// served is the type of the objects.
	served reflect.Type
	// gets counts the consistent gets that are under way.
	gets    atomic.Int64
	privacy privacy
	// These are for the operator.
	watchers    group.Set[*watcher]
	scans       scans
	lastRebuild atomic.Pointer[report.Rebuild]
}

// New returns an engine that fills in the background. The caller must Close it.
func New(config Config) *Engine {
	config.HistoryWindow = cmp.Or(config.HistoryWindow, storagebackend.DefaultEventsHistoryWindow)
	config.HistoryBytes = cmp.Or(config.HistoryBytes, defaultHistoryBytes)
	if config.Fallback == nil {
		config.Fallback = snapshotLister{config.Source, config.ResourcePrefix}
	}
	e := &Engine{
		config:    config,
		gates:     gates.Read(),
		metrics:   metrics.New(config.GroupResource),
		running:   group.New(),
		shelf:     newShelf(),
		notices:   newNotices(config.GroupResource),
		wishes:    newWishes(),
		fallbacks: rate.NewLimiter(fallbacksPerSecond, fallbackBurst),
	}
	e.privacy.resource = config.GroupResource
	e.privacy.on.Store(config.PrivateObjects)
	e.served = reflect.TypeOf(config.New())
	e.resource = &resource{
		pool:     shared.NewPool(shared.Config{KeepDecoded: config.DecodedObjects, Memory: config.Memory}),
		name:     config.GroupResource,
		root:     storage.Range{Key: strings.TrimSuffix(config.ResourcePrefix, "/") + "/", Recursive: true},
		source:   config.Source,
		attrs:    config.GetAttrs,
		metrics:  e.metrics,
		upserts:  config.Upserts,
		hideKeys: config.HideKeys,
	}
	e.fresh = newFreshness(e.resource, e.shelf, config.Features, e.running)
	e.snapshots = &snapshots{resource: e.resource, running: e.running, routes: map[scopeAt]*route{}}
	if config.ReadThrough {
		e.through = &through{engine: e}
		e.config.Fallback = e.through
		e.gates.PeriodicCheck = false
	}
	for _, name := range config.Indexes {
		attribute, ok := index.ParseAttribute(name)
		if ok && !slices.Contains(e.declared, attribute) {
			e.declared = append(e.declared, attribute)
		}
	}
	e.metrics.Publish(e.sample)
	e.unpublish = report.Add(e.describe)
	e.running.Go(e.run)
	return e
}

// Close ends the engine's watches and frees its memory. It is safe twice.
func (e *Engine) Close() {
	e.unpublish()
	e.running.Close()
	e.metrics.Close()
}

// ReadinessCheck fails while the cache is filling.
func (e *Engine) ReadinessCheck() error {
	if !e.shelf.load().filled() {
		return apistorage.ErrStorageNotReady
	}
	return nil
}

// Covers reports whether a key belongs to the engine's resource.
func (e *Engine) Covers(key string) bool { return e.resource.root.Contains(key) }

// RequestProgress asks the source to report its progress. It fails where the source cannot.
func (e *Engine) RequestProgress() error {
	status := e.fresh.status()
	if status.State != feature.Supported {
		return errors.New(status.Reason)
	}
	if feed := e.shelf.load().feed; feed != nil {
		feed.RequestProgress()
	}
	return nil
}

// Stats counts the objects, and gives the mean of their stored sizes. ok is
// false if the cache cannot tell.
func (e *Engine) Stats(ctx context.Context) (stats apistorage.Stats, ok bool) {
	ed := e.shelf.load()
	// Where progress cannot be had, a count that is a moment old beats a scan of the source.
	if ed.live() && e.fresh.supported() {
		var err error
		ed, err = e.fresh.await(ctx, request.Age{Latest: true})
		if err != nil {
			return stats, false
		}
	}
	if !ed.live() {
		return stats, false
	}
	stats.ObjectCount = int64(ed.state.Len())
	if e.gates.Sizes {
		stats.EstimatedAverageObjectSizeBytes = ed.meanSize()
	}
	return stats, true
}

// Extent returns the number of objects, and how long the cache has been known to lag. It never waits.
func (e *Engine) Extent() (objects int, lag time.Duration) {
	ed := e.shelf.load()
	if ed.filled() {
		objects = ed.state.Len()
	}
	return objects, e.fresh.lag.of(ed)
}

func (e *Engine) sample() metrics.Sample {
	ed := e.shelf.load()
	sample := metrics.Sample{Capability: e.capability().State, Lag: e.fresh.lag.of(ed), HistoryLimit: e.config.HistoryBytes, FreeIndexPlaces: maxIndexes}
	if !ed.filled() {
		return sample
	}
	log := ed.era.log.Stats()
	sample.HistoryBytes = log.Bytes
	sample.Watchers = log.Cursors
	sample.Behind = log.Behind
	sample.BadObjects = ed.state.BadLen()
	sample.Indexes = len(ed.state.Indexes())
	sample.FreeIndexPlaces -= sample.Indexes - len(e.declared)
	return sample
}
