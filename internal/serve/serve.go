// Package serve answers gets, lists and watches in the apiserver's terms, from a
// cache's snapshots and subscriptions. It also decides what goes to the source instead.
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
	"github.com/freshet-io/freshet/internal/base/coalesce"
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
	// A refused client is told to wait for a part of the time that the cache has been behind.
	retryAfterShare = 5
	maxRetryAfter   = 30 * time.Second
)

// Config describes a server. Package cacher documents the fields that it shares.
type Config struct {
	Cache cache.Config
	New   func() runtime.Object
	// ListFromSource takes the lists that the cache cannot answer. If it is nil, the server reads the source itself.
	ListFromSource func(context.Context, string, apistorage.ListOptions, runtime.Object) error
	// Metadata is nil, or the cache's source. With it, watch-lists need no progress reports.
	Metadata MetadataSource
	// PrivateItems and PlainEvents give each list, and each watch, objects of its own.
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
	// At is nil, unless the caller has chosen the revision to answer at.
	At *Point
}

// Point is a revision that the source is known to have. It may be ahead of the cache.
type Point struct {
	// Snapshot is the one whose events follow.
	Snapshot *cache.Snapshot
	Revision int64
	// State has at least the query's range at that revision. A watch without initial events needs none. A list without one has expired.
	State *index.State
	// MidRevision says that such a watch may have seen only some events of the revision. It gets all but the first again.
	MidRevision bool
}

// Server serves one resource. It is safe for concurrent use.
type Server struct {
	config  Config
	cache   *cache.Cache
	running *group.Group
	// objectType is that of the served objects.
	objectType reflect.Type

	fallbacks   *rate.Limiter
	sourceReads coalesce.Keyed[SourceQuery, content]
	// lastRevision is that of the last consistent read of the source.
	lastRevision atomic.Int64
	// sourceBusy says that the source's revision is probably past the cache's.
	sourceBusy atomic.Bool
	// gets counts the consistent gets that are under way.
	gets atomic.Int64
	// remaining has the number of keys from each pageStart on.
	remaining *lru.Cache

	// These are for the operator.
	watchers            group.Set[*watcher]
	scans               scans
	slowLog, refusedLog *watcherLog
}

// New returns a server whose cache fills in the background. The caller must Close it.
func New(config Config) *Server {
	if config.Running == nil {
		config.Running = group.New()
	}
	s := &Server{
		config:     config,
		running:    config.Running,
		objectType: reflect.TypeOf(config.New()),
		fallbacks:  rate.NewLimiter(fallbacksPerSecond, fallbackBurst),
		remaining:  lru.New(maxRemembered),
		scans:      scans{bySelector: utilcache.NewLRUExpireCache(maxScans)},
		slowLog:    newWatcherLog("A watcher was too slow, and got 410"),
		refusedLog: newWatcherLog("A watch was refused its replay, and got 410"),
	}
	s.sourceReads = coalesce.Keyed[SourceQuery, content]{Call: s.fetch, Running: s.running, Timeout: sourceTimeout}
	s.cache = cache.New(config.Cache, s.running)
	s.cache.Metrics.Publish(s.Describe)
	return s
}

// Cache returns the server's.
func (s *Server) Cache() *cache.Cache { return s.cache }

// Close ends the watches, frees the cache and closes its recorder. It is safe twice.
func (s *Server) Close() {
	s.running.CloseWith(s.redefinition())
	s.cache.Metrics.Close()
}

// redefinition returns a 410 if the watchers' objects may be outdated by a new definition. Otherwise, they can resume elsewhere.
func (s *Server) redefinition() error {
	source, defined := s.cache.Source.(storage.DefinedSource)
	// A source that is out of reach has not just been changed, and must not delay a shutdown.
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
		snapshot, err = s.cache.Snapshot(ctx, request.Age{Latest: true}, cache.ReadTimeout)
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

// tooManyRequests asks the client to try again. The longer the cache has lagged, the longer the client waits.
func (s *Server) tooManyRequests(why error) error {
	pause := min(max(s.cache.Lag()/retryAfterShare, time.Second), maxRetryAfter)
	return apierrors.NewTooManyRequests(fmt.Sprintf("the cache of %s %v", s.cache.Metrics.Resource, why), int(pause.Seconds()))
}

func (s *Server) trace(ctx context.Context, name, key string, more ...attribute.KeyValue) (context.Context, *tracing.Span) {
	return request.StartSpan(ctx, name, key, append(more, attribute.Stringer("type", s.cache.Metrics.Resource))...)
}
