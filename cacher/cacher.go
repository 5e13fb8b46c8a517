// Package cacher serves reads and watches from memory, in front of a storage.Backend.
//
//	backend ─ feed ─▶ writer ─▶ immutable state ─▶ get, list, initial events
//	                    └─────▶ event log ─▶ one cursor per watcher
//
// One goroutine, the writer, applies whole revisions, publishes the result
// through an atomic pointer and then wakes the readers. It waits for none of
// them. Writes go to the backend, and a cached object only seeds them.
//
// A cache holds every object of its resource, decoded, and its recent history.
// Unasked, it reads the resource once, keeps one feed open, and compares its
// keys with the backend's after each reconnect and about every five minutes.
// Most programs get one through package freshet.
package cacher

import (
	"cmp"
	"context"
	"errors"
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
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/internal/engine/metrics"
	"github.com/freshet-io/freshet/internal/engine/shared"
	"github.com/freshet-io/freshet/storage"
)

const defaultHistoryBytes = 128 << 20

// Config describes a cache. The first five fields are required.
type Config struct {
	// Backend is the authority. Closing the cache leaves it open.
	Backend storage.Backend
	// Features tells whether the backend's feed can be asked for progress.
	Features *feature.Checker
	// ResourcePrefix starts each key, as in "/pods".
	ResourcePrefix string
	// New returns an empty object.
	New func() runtime.Object
	// GetAttrs returns the labels and fields that selectors see.
	GetAttrs apistorage.AttrFunc

	// GroupResource names the cache in metrics, logs and errors.
	GroupResource schema.GroupResource
	// HistoryWindow is how long revisions stay in memory, for watches to resume
	// from and for paged lists. The default is 75 s.
	HistoryWindow time.Duration
	// HistoryBytes bounds their estimated memory. The default is 128 MiB.
	HistoryBytes int64
	// PrivateObjects gives each list and event plain objects of its own, which
	// the caller may change. It costs a deep copy and an encoding for each.
	PrivateObjects bool

	checkEvery, indexLifetime time.Duration // tests cannot wait for the defaults
}

// Cacher is a watch cache for one resource. It is safe for concurrent use.
type Cacher struct {
	config  Config
	backend storage.Backend
	root    storage.Range
	gates   gates.Gates
	metrics *metrics.Cache
	running *group.Group

	view atomic.Pointer[view] // only the writer stores it

	progress  progress
	fallbacks *rate.Limiter
	encodings shared.Pool
	wanted    chan index.Attribute // indexes that readers have missed
}

var _ storage.Store = (*Cacher)(nil)

// New returns a cache that fills in the background. The caller must Close it.
func New(config Config) (*Cacher, error) {
	switch {
	case config.Backend == nil || config.Features == nil || config.New == nil || config.GetAttrs == nil:
		return nil, errors.New("a cache needs Backend, Features, New and GetAttrs")
	case len(config.ResourcePrefix) < 2 || config.ResourcePrefix[0] != '/':
		return nil, errors.New("a cache's ResourcePrefix must be a slash followed by a name")
	case config.HistoryWindow < 0 || config.HistoryBytes < 0:
		return nil, errors.New("a cache's HistoryWindow and HistoryBytes must not be negative")
	}
	if config.HistoryWindow == 0 {
		config.HistoryWindow = storagebackend.DefaultEventsHistoryWindow
	}
	if config.HistoryBytes == 0 {
		config.HistoryBytes = defaultHistoryBytes
	}
	config.checkEvery, config.indexLifetime = cmp.Or(config.checkEvery, checkEvery), cmp.Or(config.indexLifetime, indexLifetime)
	c := &Cacher{
		config:    config,
		backend:   config.Backend,
		root:      storage.Range{Key: strings.TrimSuffix(config.ResourcePrefix, "/") + "/", Recursive: true},
		gates:     gates.Read(),
		running:   group.New(),
		fallbacks: rate.NewLimiter(fallbacksPerSecond, fallbackBurst),
		wanted:    make(chan index.Attribute, maxIndexes),
	}
	c.publish(view{cutOff: time.Now()})
	c.metrics = metrics.New(config.GroupResource, c.sample)
	c.running.Go(c.write)
	return c, nil
}

// Close ends the cache's watches and frees its memory. It is safe twice.
func (c *Cacher) Close() {
	c.running.Close()
	c.metrics.Close()
}

// ReadinessCheck fails while the cache is filling.
func (c *Cacher) ReadinessCheck() error {
	if !c.view.Load().filled() {
		return apistorage.ErrStorageNotReady
	}
	return nil
}

// Backend returns the one that the cache was given.
func (c *Cacher) Backend() storage.Backend { return c.backend }

// Versioner returns the mapping between revisions and resource versions.
func (c *Cacher) Versioner() apistorage.Versioner { return request.Versioner }

// CompactRevision returns the backend's.
func (c *Cacher) CompactRevision() int64 { return c.backend.CompactRevision() }

// GetCurrentResourceVersion returns the backend's.
func (c *Cacher) GetCurrentResourceVersion(ctx context.Context) (uint64, error) {
	return c.backend.GetCurrentResourceVersion(ctx)
}

// EnableResourceSizeEstimation applies to the backend, which answers Stats
// when the cache cannot. The cache knows its own sizes.
func (c *Cacher) EnableResourceSizeEstimation(keys apistorage.KeysFunc) error {
	return c.backend.EnableResourceSizeEstimation(keys)
}

// RequestWatchProgress asks the backend to report its progress to the cache. It
// fails where the backend cannot.
func (c *Cacher) RequestWatchProgress(context.Context) error {
	if status, _ := c.config.Features.RequestWatchProgress(); status.State != feature.Supported {
		return errors.New(status.Reason)
	}
	if feed := c.view.Load().feed; feed != nil {
		feed.RequestProgress()
	}
	return nil
}

// Stats counts the objects, and gives the mean of their stored sizes.
func (c *Cacher) Stats(ctx context.Context) (apistorage.Stats, error) {
	// Where progress cannot be had, a count that is a moment old beats a scan of etcd.
	v := c.view.Load()
	if c.supported() && v.live() {
		v, _ = c.await(ctx, request.Age{Latest: true})
	}
	if v == nil || !v.live() {
		return c.backend.Stats(ctx)
	}
	stats := apistorage.Stats{ObjectCount: int64(v.state.Len())}
	if c.gates.Sizes {
		stats.EstimatedAverageObjectSizeBytes = v.state.Bytes() / max(1, stats.ObjectCount)
	}
	return stats, nil
}

func (c *Cacher) sample() metrics.Sample {
	v := c.view.Load()
	status, _ := c.config.Features.RequestWatchProgress()
	s := metrics.Sample{Capability: status.State, Lag: c.progress.lag(v)}
	if v.filled() {
		log := v.era.log.Stats()
		s.HistoryBytes, s.Watchers, s.Behind = log.Bytes, log.Cursors, log.Behind
		s.BadObjects, s.Indexes = v.state.BadLen(), len(v.state.Indexes())
	}
	return s
}
