// Package cache keeps a replica of one source in memory.
//
//	source ─ feed ─▶ writer ─▶ Snapshot
//	                   └─────▶ event log ─▶ Subscription
//
// A reader takes a snapshot of some freshness with [Cache.Snapshot], or the newest with [Cache.Current].
// It follows the changes from there with [Snapshot.Subscribe].
// The statistics are in stats.go. A reader that must call the source itself goes through [Origin].
//
// One goroutine, the writer, applies whole revisions, publishes a snapshot and
// then wakes the subscribers. It waits for no reader.
package cache

import (
	"cmp"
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

// DefaultHistoryBytes is the default of Config.HistoryBytes.
const DefaultHistoryBytes = 128 << 20

// Config describes a cache. Most fields are documented in cacher.Config.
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

	// SpareRecords is how many records the history keeps that are older than HistoryWindow.
	SpareRecords int

	// BuildIndex builds an index on demand. The default is index.Build; a simulation makes it slow.
	BuildIndex func(*index.State, index.Attribute, time.Time) *index.Index
}

// Cache is the replica of one source. It is safe for concurrent use.
type Cache struct {
	// Config has its defaults filled in. No exported field ever changes.
	Config
	// Root has every key of the resource.
	Root storage.Range
	// Objects holds the objects of the entries.
	Objects *object.Pool
	// Origin calls the source.
	Origin *Origin

	running  *group.Group
	created  time.Time
	declared []index.Attribute

	// earlierChanges counts the changes of the epochs that have ended. It changes only between two epochs.
	earlierChanges int64

	current       atomic.Pointer[Snapshot]
	verifications coalesce.Coalescer[*Snapshot]
	// comparing counts the comparisons with the source that are under way.
	comparing     atomic.Int64
	progress      progressLimiter
	lag           lagMeter
	indexRequests chan *indexRequest

	// These fields feed the operator's report. fillCount counts the objects that the last fill has read.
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
	c.Origin = newOrigin(c)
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
