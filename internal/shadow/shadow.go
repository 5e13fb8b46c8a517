// Package shadow lets a cache follow beside upstream's storage, and compares the two.
//
// Upstream answers every request. A request only leaves a sample of its answer in a queue, if the
// budget and the queue allow. Three goroutines of the shadow do the rest: one compares the samples,
// one compares the two streams of events, and one compares the whole contents.
package shadow

import (
	"context"
	"fmt"
	"reflect"
	goruntime "runtime"
	"runtime/debug"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/serve"
)

const (
	// Gets, lists and events each have a budget, in stored bytes. Comparing that much takes about 0.2% of a core.
	bytesPerSecond = 64 << 10
	burstBytes     = 2 << 20
	// queuedReads is how many sampled reads may wait for their comparison.
	queuedReads = 16

	// Up to logBurst differences are logged at once, and after that one in each logEvery.
	logEvery = 10 * time.Second
	logBurst = 10
)

// Resource has what a registry gives its storage decorator.
type Resource struct {
	New, NewList func() runtime.Object
	Key          func(runtime.Object) (string, error)
	Transport    storagebackend.TransportConfig
}

// Shadow is upstream's storage of one resource, with a cache beside it. It is safe for concurrent use.
type Shadow struct {
	apistorage.Interface

	server   *serve.Server
	cache    *cache.Cache
	running  *group.Group
	resource Resource
	// objectType is the Go type of the cached objects.
	objectType reflect.Type

	contents, gets, lists, events tally
	// reads has the comparisons of sampled gets and lists.
	reads chan func(context.Context)
	// listed has the length of each recent list, by listID.
	listed *utilcache.LRUExpireCache

	proof *proof
	// following says that the event streams are being compared.
	following atomic.Bool
	// objects counts the objects that were compared field by field.
	objects atomic.Int64
	// last is the newest difference, or nil.
	last     atomic.Pointer[report.Difference]
	panicked atomic.Bool
	logs     *rate.Limiter
}

// New starts a shadow. config.Metrics must come from monitor.OpenShadow. The caller must Close the shadow.
func New(upstream apistorage.Interface, config cache.Config, resource Resource) *Shadow {
	s := &Shadow{
		Interface:  upstream,
		resource:   resource,
		objectType: reflect.TypeOf(resource.New()),
		reads:      make(chan func(context.Context), queuedReads),
		proof:      newProof(),
		listed:     utilcache.NewLRUExpireCache(maxListed),
		logs:       rate.NewLimiter(rate.Every(logEvery), logBurst),
	}
	s.contents.init("contents", config.Metrics)
	s.gets.init("get", config.Metrics)
	s.lists.init("list", config.Metrics)
	s.events.init("event", config.Metrics)
	s.running = group.NewGuarded(func(cause any) { s.notePanic(config.Metrics, cause) })
	s.server = serve.New(serve.Config{Cache: config, New: resource.New, Running: s.running})
	s.cache = s.server.Cache()
	s.cache.Metrics.Publish(s.describe)
	s.running.Go(s.compareReads)
	s.running.Go(s.followEvents)
	s.running.Go(s.followContents)
	return s
}

// Close ends the shadow, and leaves upstream's storage open. It is safe to call twice.
func (s *Shadow) Close() { s.server.Close() }

// notePanic logs the text of a runtime error only, because any other panic value might quote an object.
func (s *Shadow) notePanic(metrics *monitor.Recorder, cause any) {
	s.last.Store(&report.Difference{Time: time.Now(), Kind: "panic", What: "the shadow has panicked"})
	s.panicked.Store(true)
	metrics.Differences.Inc("panic")
	err := fmt.Errorf("a panic with a %T", cause)
	if fault, isRuntime := cause.(goruntime.Error); isRuntime {
		err = fault
	}
	klog.ErrorS(err, "The shadow has stopped", "resource", metrics.Resource, "stack", string(debug.Stack()))
}
