// Package cache keeps a replica of one source in memory. It offers a snapshot of
// some freshness, and a subscription from a revision.
//
//	source ─ feed ─▶ writer ─▶ Snapshot
//	                   └─────▶ event log ─▶ Subscription
//
// One goroutine, the writer, applies whole revisions, publishes a snapshot and
// then wakes the subscribers. It waits for no reader.
package cache

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/coalesce"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/kube"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/object"
	"github.com/freshet-io/freshet/internal/object/memory"
	"github.com/freshet-io/freshet/storage"
)

// DefaultHistoryBytes holds unless the config has another bound.
const DefaultHistoryBytes = 128 << 20

// Config describes a cache. Package cacher documents the fields that it shares.
type Config struct {
	Source         storage.Source
	Features       *feature.Checker
	ResourcePrefix string
	GetAttrs       apistorage.AttrFunc
	Metrics        *monitor.Recorder
	Gates          kube.Gates

	HistoryWindow  time.Duration
	HistoryBytes   int64
	HistoryEvents  int
	Indexes        []string
	DecodedObjects bool
	Memory         *memory.Bound

	// SpareRecords is how many records the history keeps from before its window.
	SpareRecords int

	// BuildIndex builds an index on demand. The default is index.Build; a simulation makes it slow.
	BuildIndex func(*index.State, index.Attribute, time.Time) *index.Index
}

// Cache is safe for concurrent use.
type Cache struct {
	// Config has its defaults filled in. Like Root and Objects, it never changes.
	Config
	// Root has every key of the resource.
	Root storage.Range
	// Objects holds the objects of the entries.
	Objects *object.Pool

	running  *group.Group
	created  time.Time
	declared []index.Attribute

	// earlierChanges counts those of the epochs that have ended. It changes only between two epochs.
	earlierChanges int64

	current       atomic.Pointer[Snapshot]
	revisionReads coalesce.Coalescer[int64]
	verifications coalesce.Coalescer[*Snapshot]
	// comparing counts the comparisons with the source that are under way.
	comparing     atomic.Int64
	lastRead      atomic.Pointer[revisionRead]
	roundTrip     roundTrip
	progress      progressLimiter
	lag           lagMeter
	indexRequests chan *indexRequest

	// These are for the operator. fillCount counts the objects that the last fill has read.
	lastRebuild atomic.Pointer[report.Rebuild]
	fillCount   atomic.Int64
	fillErr     atomic.Pointer[error]
}

// New returns a cache that fills in the background, and ends with the group.
func New(config Config, running *group.Group) *Cache {
	config.HistoryWindow = cmp.Or(config.HistoryWindow, storagebackend.DefaultEventsHistoryWindow)
	config.HistoryBytes = cmp.Or(config.HistoryBytes, DefaultHistoryBytes)
	if config.BuildIndex == nil {
		config.BuildIndex = index.Build
	}
	c := &Cache{
		Config:        config,
		Root:          storage.Range{Key: strings.TrimSuffix(config.ResourcePrefix, "/") + "/", Recursive: true},
		Objects:       object.NewPool(object.Config{KeepDecoded: config.DecodedObjects, Memory: config.Memory, Unpackable: config.Metrics.Unpackable.Inc}),
		running:       running,
		created:       time.Now(),
		indexRequests: make(chan *indexRequest, maxCandidates),
	}
	c.revisionReads = coalesce.Coalescer[int64]{Call: c.readRevision, Running: running, OvertakeAfter: c.overtakeAfter, Timeout: revisionTimeout}
	c.verifications = coalesce.Coalescer[*Snapshot]{
		Call: c.verify, Running: running, OvertakeAfter: func(int) time.Duration { return taskTimeout }, Timeout: taskTimeout,
	}
	for _, name := range config.Indexes {
		attribute, ok := index.ParseAttribute(name)
		if ok && !slices.Contains(c.declared, attribute) {
			c.declared = append(c.declared, attribute)
		}
	}
	c.publish(Snapshot{cutOff: time.Now()})
	running.Go(c.run)
	return c
}

// TransientEntry takes over an item that never enters the cache's state. Its entry gets no lasting copy.
func (c *Cache) TransientEntry(item storage.Item) *index.Entry {
	entry := index.NewEntry(item, c.GetAttrs, c.Objects)
	c.Objects.Retire(&entry.Value)
	return entry
}

// ReadSource reads a range past the cache, at a revision or, with zero, as it is now.
func (c *Cache) ReadSource(ctx context.Context, r storage.Range, revision int64, newEntry func(storage.Item) *index.Entry) (*index.Builder, int64, error) {
	tree := index.NewBuilder()
	revision, err := c.Source.Snapshot(ctx, r, revision, func(item storage.Item) error {
		tree.Set(item.Key, newEntry(item))
		return nil
	})
	return tree, revision, err
}
