// Package cacher serves reads and watches from memory, in front of a storage.Backend.
//
// Writes go to the backend, and a cached object only seeds them.
//
// A cache holds every object of its resource, packed, and its recent history.
// By itself, it reads the resource once, keeps one feed open, and compares its
// keys with the backend's after each reconnect and about every five minutes,
// or less often if the backend has a budget for that.
// Most programs get one through package freshet.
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
	// HistoryBytes bounds the memory of the history. The default is 128 MiB.
	HistoryBytes int64
	// HistoryEvents bounds the number of events in the history. By default there is no such bound.
	HistoryEvents int
	// PrivateObjects gives each list and event plain objects of its own, which
	// the caller may change. It costs a deep copy and an encoding for each.
	PrivateObjects bool
	// Indexes names the attributes that are always indexed, as storage.FieldIndex
	// and storage.LabelIndex of k8s.io/apiserver do. Other names are ignored. They
	// come on top of the eight that are indexed on demand.
	Indexes []string
	// DecodedObjects keeps every object decoded. By default they are packed, and
	// stay decoded only while lists repeat within ten seconds.
	DecodedObjects bool
	// ConsistentGets lets a Get without a resource version come from the cache,
	// when several are under way. Leave it off if each Get must pass through the
	// backend's transformer.
	ConsistentGets bool
	// Memory bounds decoded copies, encodings and history, together with those of
	// other caches. By default only the history has a bound.
	Memory MemoryBound
}

// MemoryBound is a number of bytes that caches share. The zero value is no bound.
type MemoryBound struct{ bound *memory.Bound }

// NewMemoryBound returns a bound to put in any number of configs.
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

// ReadinessCheck fails while the cache is filling.
func (c *Cacher) ReadinessCheck() error { return c.server.ReadinessCheck() }

// Source lets a view follow the cache, at no cost to the backend.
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

// EnableResourceSizeEstimation applies to the backend, which answers Stats
// when the cache cannot. The cache knows its own sizes.
func (c *Cacher) EnableResourceSizeEstimation(keys apistorage.KeysFunc) error {
	return c.backend.EnableResourceSizeEstimation(keys)
}

// RequestWatchProgress asks the backend to report its progress to the cache. It
// fails where the backend cannot.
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
