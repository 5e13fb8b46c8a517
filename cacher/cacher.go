// Package cacher serves reads and watches from memory, in front of a storage.Backend.
//
// Writes go to the backend. An update or a delete starts from the cached object, which saves a read.
//
// A cache holds every object of its resource in packed form, and the resource's recent history.
// It reads the resource once, and then keeps one feed of changes open. It compares its keys with the
// backend's after each reconnect and about every five minutes, or less often if the backend limits comparisons.
//
// Most programs do not call New, and get their caches through package freshet.
package cacher

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/kube"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/object/memory"
	"github.com/freshet-io/freshet/internal/serve"
	"github.com/freshet-io/freshet/storage"
)

// Config describes a cache. The first five fields are required.
type Config struct {
	// Backend is the source of truth. Closing the cache leaves the backend open.
	Backend storage.Backend
	// Features tells whether the backend can answer progress requests.
	Features *feature.Checker
	// ResourcePrefix is the prefix of every key, such as "/pods".
	ResourcePrefix string
	// New returns an empty object.
	New func() runtime.Object
	// GetAttrs returns the labels and fields that selectors see.
	GetAttrs apistorage.AttrFunc

	// GroupResource names the cache in metrics, logs and errors.
	GroupResource schema.GroupResource
	// HistoryWindow is how long past revisions stay in memory. Watches resume from
	// that history, and paged lists continue in it. The default is 75 s.
	HistoryWindow time.Duration
	// HistoryBytes bounds the memory of the history. The default is 128 MiB.
	HistoryBytes int64
	// HistoryEvents bounds the number of events in the history. By default there is no such bound.
	HistoryEvents int
	// PrivateObjects gives each list and each watch its own plain objects, which the caller may change.
	// The price is a deep copy of each item, and an encoding of each event for each watcher.
	PrivateObjects bool
	// Indexes names the labels and fields that are always indexed. Make each name with
	// storage.FieldIndex or storage.LabelIndex of k8s.io/apiserver; any other name is ignored.
	// Besides these indexes, the cache builds up to eight on demand.
	Indexes []string
	// DecodedObjects keeps every object decoded. By default objects are packed, and
	// stay decoded only while lists repeat within ten seconds.
	DecodedObjects bool
	// ConsistentGets lets the cache answer a Get without a resource version, while several
	// such calls are under way. Leave it off if every Get must pass through the backend's transformer.
	ConsistentGets bool
	// Memory bounds decoded copies, encodings and history. All caches with the same
	// MemoryBound share that bound. By default only the history has a bound.
	Memory MemoryBound
}

// MemoryBound is a memory limit that several caches can share. The zero value sets no limit.
type MemoryBound struct{ bound *memory.Bound }

// NewMemoryBound returns a limit for Config.Memory. To share the limit, put the same value in each Config.
func NewMemoryBound(bytes int64) MemoryBound { return MemoryBound{memory.New(bytes)} }

// Cacher is a watch cache for one resource. It is safe for concurrent use.
type Cacher struct {
	server         *serve.Server
	cache          *cache.Cache
	backend        storage.Backend
	privateObjects bool
}

var _ storage.Store = (*Cacher)(nil)

// New returns a cache that fills in the background. The caller must Close it.
func New(config Config) (*Cacher, error) {
	switch {
	case config.Backend == nil || config.Features == nil || config.New == nil || config.GetAttrs == nil:
		return nil, errors.New("a cache needs Backend, Features, New and GetAttrs")
	case len(config.ResourcePrefix) < 2 || config.ResourcePrefix[0] != '/':
		return nil, errors.New("a cache's ResourcePrefix must be a slash followed by a name")
	case config.HistoryWindow < 0 || config.HistoryBytes < 0 || config.HistoryEvents < 0:
		return nil, errors.New("a cache's HistoryWindow, HistoryBytes and HistoryEvents must not be negative")
	}
	server := serve.New(serve.Config{
		Cache: cache.Config{
			Source:         config.Backend,
			Features:       config.Features,
			ResourcePrefix: config.ResourcePrefix,
			GetAttrs:       config.GetAttrs,
			Metrics:        monitor.Open(config.GroupResource),
			Gates:          kube.ReadGates(),
			HistoryWindow:  config.HistoryWindow,
			HistoryBytes:   config.HistoryBytes,
			HistoryEvents:  config.HistoryEvents,
			Indexes:        config.Indexes,
			DecodedObjects: config.DecodedObjects,
			Memory:         config.Memory.bound,
		},
		New:            config.New,
		ListFromSource: config.Backend.GetList,
		PrivateItems:   config.PrivateObjects,
		PlainEvents:    config.PrivateObjects,
		ConsistentGets: config.ConsistentGets,
	})
	return &Cacher{server: server, cache: server.Cache(), backend: config.Backend, privateObjects: config.PrivateObjects}, nil
}

// Close ends the cache's watches and frees its memory. It is safe to call twice.
func (c *Cacher) Close() { c.server.Close() }

// ReadinessCheck fails while the cache is filling, or cannot read most of its objects.
func (c *Cacher) ReadinessCheck() error { return c.server.ReadinessCheck() }

// Source returns the cache as the source of a view. Following it adds no watch on the backend.
func (c *Cacher) Source() storage.Source { return cache.AsSource(c.cache) }

// Features returns Config.Features.
func (c *Cacher) Features() *feature.Checker { return c.cache.Features }

// ResourcePrefix returns Config.ResourcePrefix.
func (c *Cacher) ResourcePrefix() string { return c.cache.ResourcePrefix }

// Versioner returns the mapping between revisions and resource versions.
func (c *Cacher) Versioner() apistorage.Versioner { return request.Versioner }

// CompactRevision returns the oldest revision that the backend can still read.
func (c *Cacher) CompactRevision() int64 { return c.backend.CompactRevision() }

// GetCurrentResourceVersion asks the backend for its current revision.
func (c *Cacher) GetCurrentResourceVersion(ctx context.Context) (uint64, error) {
	return c.backend.GetCurrentResourceVersion(ctx)
}

// EnableResourceSizeEstimation passes the call on to the backend, which answers Stats
// when the cache cannot. The cache knows the sizes of its objects without an estimate.
func (c *Cacher) EnableResourceSizeEstimation(keys apistorage.KeysFunc) error {
	return c.backend.EnableResourceSizeEstimation(keys)
}

// RequestWatchProgress asks the backend to report its progress to the cache.
// It fails if the backend cannot answer progress requests.
func (c *Cacher) RequestWatchProgress(context.Context) error {
	if status := c.cache.Capability(); status.State != feature.Supported {
		return errors.New(status.Reason)
	}
	c.cache.Origin.RequestProgress()
	return nil
}

// Stats counts the objects, and gives the mean of their stored sizes.
func (c *Cacher) Stats(ctx context.Context) (apistorage.Stats, error) {
	if stats, ok := c.server.Stats(ctx); ok {
		return stats, nil
	}
	return c.backend.Stats(ctx)
}
