// Package serve answers gets, lists and watches in the apiserver's terms, from a
// cache's snapshots and subscriptions. It also decides what goes to the source instead.
//
// A list or a watch has two steps: find the [Point] that is fresh enough, and answer from that point.
// List and Watch take both. ListAt and WatchAt are the second step alone.
package serve

import (
	"context"
	"fmt"
	"reflect"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/component-base/tracing"
	"k8s.io/utils/lru"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
)

const (
	// When the cache lags, its source is likely in trouble too, so few reads go there.
	fallbacksPerSecond = 1
	fallbackBurst      = 4
	// A refused client is told to wait for the cache's lag divided by retryAfterShare.
	retryAfterShare = 5
	maxRetryAfter   = 30 * time.Second
)

// Config describes a server. Most fields are documented in cacher.Config.
type Config struct {
	Cache cache.Config
	New   func() runtime.Object
	// ListFromSource takes the lists that the cache cannot answer. If it is nil, they go to the SourceReader.
	ListFromSource func(context.Context, string, apistorage.ListOptions, runtime.Object) error
	// NewSourceReader is called once, with the server's cache. The default reader reads whole ranges.
	NewSourceReader func(*cache.Cache, *group.Group) SourceReader
	// PrivateItems gives each list its own objects, and PlainEvents does the same for each watch.
	PrivateItems, PlainEvents bool
	ConsistentGets            bool
	// Running is nil, or the group for the server's goroutines. Close closes it.
	Running *group.Group
}

// Query is a list or a watch.
type Query struct {
	Key string
	apistorage.ListOptions
	Access index.Access
	// OnInitialEvents, unless nil, is told when a watch begins to send its initial events, and when it has sent the last.
	OnInitialEvents func(sending bool)
}

// Point is the resource at one revision, from the cache or from the source. A list reads a point, and a watch starts at one.
type Point struct {
	// Revision may be ahead of the cache.
	Revision int64
	// State has the query's range at that revision. It is nil for a watch without initial events,
	// and for a list whose revision has expired.
	State *index.State
	// Truncated says that the range has further keys, after those of State.
	Truncated bool
	// Snapshot is the snapshot that a watch subscribes to. A point for a list may have none.
	Snapshot *cache.Snapshot
	// MidRevision says that the watch's client may have only the first event of Revision. The watch sends the other events again.
	MidRevision bool
	// unproven says that the source may not have reached Revision.
	unproven bool
}

func pointOf(snapshot *cache.Snapshot) Point {
	return Point{Revision: snapshot.Revision, State: snapshot.State, Snapshot: snapshot}
}

// Server serves one resource. It is safe for concurrent use.
type Server struct {
	config  Config
	cache   *cache.Cache
	source  SourceReader
	running *group.Group
	// objectType is the Go type of the served objects.
	objectType reflect.Type
	// version is their API version. Only a custom resource's empty object has one.
	version string

	fallbacks *rate.Limiter
	// gets counts the consistent gets that are under way.
	gets atomic.Int64
	// remaining has the number of keys from each pageStart on.
	remaining *lru.Cache

	// These fields feed the operator's report and the log.
	watchers            group.Set[*watcher]
	scans               scans
	slowLog, refusedLog *watcherLog
}

// New returns a server whose cache fills in the background. The caller must Close it.
func New(config Config) *Server {
	if config.Running == nil {
		config.Running = group.New()
	}
	if config.NewSourceReader == nil {
		config.NewSourceReader = newRangeReader
	}
	empty := config.New()
	s := &Server{
		config:     config,
		running:    config.Running,
		objectType: reflect.TypeOf(empty),
		version:    empty.GetObjectKind().GroupVersionKind().Version,
		fallbacks:  rate.NewLimiter(fallbacksPerSecond, fallbackBurst),
		remaining:  lru.New(maxRemembered),
		scans:      scans{bySelector: utilcache.NewLRUExpireCache(maxScans)},
		slowLog:    newWatcherLog("A watcher was too slow, and got 410"),
		refusedLog: newWatcherLog("A watch was refused its replay, and got 410"),
	}
	s.cache = cache.New(config.Cache, s.running)
	s.source = config.NewSourceReader(s.cache, s.running)
	s.cache.Metrics.Publish(s.Describe)
	return s
}

// Cache returns the server's cache.
func (s *Server) Cache() *cache.Cache { return s.cache }

// Close ends the watches, frees the cache and closes its recorder. It is safe to call twice.
func (s *Server) Close() {
	s.running.CloseWith(s.redefinition())
	s.cache.Metrics.Close()
}

// redefinition returns a 410 if the watchers' objects may be outdated by a new definition, such as a CRD's.
// It returns nil if the watchers can resume on another store.
func (s *Server) redefinition() error {
	source, defined := s.cache.Source.(storage.DefinedSource)
	// An unreachable source cannot just have been redefined, and must not delay a shutdown.
	if !defined || len(s.watchers.Members()) == 0 || s.cache.Lag() > cache.ReadTimeout {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), cache.ReadTimeout)
	defer cancel()
	if redefined, err := source.Redefined(ctx); !redefined && err == nil {
		return nil
	}
	return apierrors.NewResourceExpired("the resource's definition has changed")
}

// ReadinessCheck fails while the cache is filling, or cannot read most of its objects.
func (s *Server) ReadinessCheck() error {
	if !s.cache.Current().Ready() {
		return apistorage.ErrStorageNotReady
	}
	return nil
}

// Stats counts the objects, and gives the mean of their stored sizes. ok is false if the cache cannot tell.
func (s *Server) Stats(ctx context.Context) (stats apistorage.Stats, ok bool) {
	snapshot := s.cache.Current()
	var err error
	// Without progress reports, a count that is a moment old beats a scan of the source.
	if snapshot.Live() && s.cache.Capability().State == feature.Supported {
		snapshot, err = s.cache.Snapshot(ctx, cache.Freshness{Latest: true})
	}
	if err != nil || !snapshot.Live() {
		return stats, false
	}
	stats.ObjectCount = int64(snapshot.State.Len())
	if s.cache.Gates.Sizes {
		stats.EstimatedAverageObjectSizeBytes = snapshot.State.MeanSize()
	}
	return stats, true
}

// ClientError turns an error of an unavailable cache into a 429, and returns any other as it is.
// The longer the cache has lagged, the longer the client is told to wait.
func (s *Server) ClientError(err error) error {
	if !cache.Unavailable(err) {
		return err
	}
	pause := min(max(s.cache.Lag()/retryAfterShare, time.Second), maxRetryAfter)
	return apierrors.NewTooManyRequests(fmt.Sprintf("the cache of %s %v", s.cache.Metrics.Resource, err), int(pause.Seconds()))
}

func (s *Server) trace(ctx context.Context, name, key string, more ...attribute.KeyValue) (context.Context, *tracing.Span) {
	return request.StartSpan(ctx, name, key, append(more, attribute.Stringer("type", s.cache.Metrics.Resource))...)
}
