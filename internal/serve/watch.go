package serve

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"
	utilflowcontrol "k8s.io/apiserver/pkg/util/flowcontrol"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/base/stream"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/delivery"
)

// watchTimeout is how long a watch waits for a lagging cache. Refusing it
// sooner would only make the client start again, for a later revision.
const watchTimeout = 30 * time.Second

// watchRequest is a checked watch.
type watchRequest struct {
	request.Watch
	pred     apistorage.SelectionPredicate
	selector index.Selector
}

// start is where a watch begins.
type start struct {
	// snapshot is the one to subscribe to.
	snapshot *cache.Snapshot
	// content has the revision, and a state only if there are initial events.
	content
	// unproven says that the source may not have reached the revision.
	unproven bool
	// midRevision says that the events of the revision itself come first.
	midRevision bool
}

// after is the revision that the watch's first record follows.
func (at start) after() int64 {
	if at.midRevision {
		return at.revision - 1
	}
	return at.revision
}

func startAt(snapshot *cache.Snapshot) start {
	return start{snapshot: snapshot, content: content{state: snapshot.State, revision: snapshot.Revision}}
}

// Watch reports the changes that a query selects. A malformed request and a 429 come
// as errors, and anything else as an ERROR event.
func (s *Server) Watch(ctx context.Context, q Query) (_ watch.Interface, err error) {
	req := &watchRequest{pred: q.Predicate, selector: index.NewSelector(q.Predicate, q.Access)}
	req.Watch, err = request.ParseWatch(s.cache.ResourcePrefix, q.Key, q.ListOptions)
	if err != nil {
		return nil, err
	}
	delivery.ClaimWatch(ctx, req.List)
	traced, span := s.trace(ctx, "cacher.Watch", q.Key)
	defer span.End(request.Slow)

	at, err := s.findStart(traced, req, q.At)
	if err == nil {
		return s.startWatcher(ctx, req, at), nil
	}
	utilflowcontrol.WatchInitialized(ctx)
	if cache.Unavailable(err) && ctx.Err() == nil {
		return nil, s.tooManyRequests(err)
	}
	return stream.Failed(ctx, err), nil
}

func (s *Server) findStart(ctx context.Context, req *watchRequest, chosen *Point) (at start, err error) {
	switch {
	case chosen != nil:
		at = start{snapshot: chosen.Snapshot, content: content{state: chosen.State, revision: chosen.Revision}, midRevision: chosen.MidRevision}
	case req.Initial:
		at, err = s.waitUntilWatchCacheFreshAndForceAllEvents(ctx, req)
	default:
		at, err = s.resume(ctx, req)
	}
	switch {
	case err != nil:
		return start{}, err
	case req.Initial:
		return at, s.checkFaults(at.state, req.Range, "", &req.selector)
	}
	return at, s.checkResumption(req, at)
}

// waitUntilWatchCacheFreshAndForceAllEvents finds the state whose every object
// a watch gets as an initial event. It is the one place where a watch waits for
// freshness.
func (s *Server) waitUntilWatchCacheFreshAndForceAllEvents(ctx context.Context, req *watchRequest) (start, error) {
	if req.List && s.config.Metadata == nil {
		status := s.cache.AwaitCapability(ctx)
		if status.State != feature.Supported {
			return start{}, s.refuseWatchList(status)
		}
	}
	// Upstream gives up after ReadTimeout. A watch that waits longer must not keep its seats.
	freeSeats := time.AfterFunc(cache.ReadTimeout, func() { utilflowcontrol.WatchInitialized(ctx) })
	snapshot, err := s.cache.Snapshot(ctx, req.Age, watchTimeout)
	freeSeats.Stop()
	switch {
	case err == nil:
		return startAt(snapshot), nil
	case !errors.Is(err, cache.ErrNoProgress):
		return start{}, err
	case !req.List || s.config.Metadata != nil:
		return s.startFromSource(ctx, req)
	}
	// The capability was lost during the wait. If it is back, the client may try again.
	if status := s.cache.Capability(); status.State != feature.Supported {
		return start{}, s.refuseWatchList(status)
	}
	return start{}, err
}

// refuseWatchList answers 500, on which clients fall back to LIST. They would
// keep retrying a 410, a 429 or a "too large resource version".
func (s *Server) refuseWatchList(status feature.Status) error {
	s.cache.Metrics.Refused.Inc()
	return apierrors.NewInternalError(fmt.Errorf("a watch stream was requested by the client but the required storage feature %s is disabled: %s",
		apistorage.RequestWatchProgress, status.Reason))
}

// startFromSource reads the initial state from the source. The cache's log then
// reaches that revision by itself, with the next event.
func (s *Server) startFromSource(ctx context.Context, req *watchRequest) (start, error) {
	snapshot, err := s.cache.AwaitFill(ctx)
	if err != nil {
		return start{}, err
	}
	if !req.Latest && snapshot.Revision >= req.Revision {
		return startAt(snapshot), nil
	}
	if err := s.cache.CheckRevision(ctx, req.Revision, cache.ReadTimeout); err != nil {
		return start{}, err
	}
	all := listRequest{request.List{Range: req.Range, Age: req.Age, From: req.Key}, req.pred, req.selector}
	all.pred.Limit = 0
	read, err := s.readThrough(ctx, all)
	snapshot.SawSourceAt(read.revision)
	return start{snapshot: snapshot, content: read}, err
}

// resume finds the start of a watch without initial events.
func (s *Server) resume(ctx context.Context, req *watchRequest) (start, error) {
	snapshot, err := s.cache.AwaitFill(ctx)
	if err != nil {
		return start{}, err
	}
	at := start{snapshot: snapshot, content: content{revision: req.Revision}, unproven: req.Revision > snapshot.Revision}
	switch {
	case req.Latest:
		at.revision, err = s.cache.SourceRevision(ctx, cache.ReadTimeout)
		if err != nil {
			return start{}, err
		}
	case req.Revision == 0:
		at.revision = snapshot.Revision
	}
	return at, nil
}

func (s *Server) checkResumption(req *watchRequest, at start) error {
	if err := at.snapshot.CheckStart(at.after(), s.cache.Source.CompactRevision()); err != nil {
		return err
	}
	// A bad entry that comes later than the start is met in the log.
	for bad := range at.snapshot.State.Bad(req.Range, "") {
		if fault := req.selector.FaultOf(bad); fault != nil && bad.Revision <= at.revision && at.revision <= at.snapshot.Revision {
			return fault
		}
	}
	return nil
}
