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
)

// watchTimeout is how long a watch waits for a lagging cache. Refusing it
// sooner would only make the client start again, for a later revision.
const watchTimeout = 30 * time.Second

// watchRequest is a watch request that has been parsed and validated.
type watchRequest struct {
	request.Watch
	pred            apistorage.SelectionPredicate
	selector        index.Selector
	onInitialEvents func(sending bool)
}

// after is the revision that a watch's first record follows.
func (at Point) after() int64 {
	if at.MidRevision {
		return at.Revision - 1
	}
	return at.Revision
}

// Watch reports the changes that a query selects. It returns an error for a malformed request
// and for a 429. Any other failure arrives as an ERROR event.
func (s *Server) Watch(ctx context.Context, q Query) (watch.Interface, error) {
	return s.watch(ctx, q, s.findStart)
}

// WatchAt is Watch from a point.
func (s *Server) WatchAt(ctx context.Context, at Point, q Query) (watch.Interface, error) {
	return s.watch(ctx, q, func(context.Context, *watchRequest) (Point, error) { return at, nil })
}

func (s *Server) watch(ctx context.Context, q Query, findStart func(context.Context, *watchRequest) (Point, error)) (watch.Interface, error) {
	parsed, err := request.ParseWatch(s.cache.ResourcePrefix, q.Key, q.ListOptions)
	if err != nil {
		return nil, err
	}
	req := &watchRequest{parsed, q.Predicate, index.NewSelector(q.Predicate, q.Access), q.OnInitialEvents}
	traced, span := s.trace(ctx, "cacher.Watch", q.Key)
	defer span.End(request.Slow)

	at, err := findStart(traced, req)
	if err == nil {
		err = s.checkStart(req, at)
	}
	if err == nil {
		return s.startWatcher(ctx, req, at), nil
	}
	utilflowcontrol.WatchInitialized(ctx)
	if cache.Unavailable(err) && ctx.Err() == nil {
		return nil, s.ClientError(err)
	}
	return stream.Failed(ctx, err), nil
}

func (s *Server) findStart(ctx context.Context, req *watchRequest) (Point, error) {
	if req.Initial {
		return s.waitUntilWatchCacheFreshAndForceAllEvents(ctx, req)
	}
	return s.resume(ctx, req)
}

// waitUntilWatchCacheFreshAndForceAllEvents finds the state whose every object
// a watch gets as an initial event. It is the one place where a watch waits for
// freshness.
func (s *Server) waitUntilWatchCacheFreshAndForceAllEvents(ctx context.Context, req *watchRequest) (Point, error) {
	if req.List {
		s.cache.Origin.AwaitCapability(ctx)
	}
	if err := s.checkCapability(req); err != nil {
		return Point{}, err
	}
	// Upstream gives up after ReadTimeout. A watch that waits longer must free its seats in priority and fairness.
	freeSeats := time.AfterFunc(cache.ReadTimeout, func() { utilflowcontrol.WatchInitialized(ctx) })
	snapshot, err := s.cache.Snapshot(ctx, cache.Freshness{Latest: req.Latest, Revision: req.Revision, Timeout: watchTimeout})
	freeSeats.Stop()
	switch {
	case err == nil:
		return pointOf(snapshot), nil
	case !errors.Is(err, cache.ErrNoProgress):
		return Point{}, err
	case req.List && s.cache.Capability().State == feature.Supported:
		// The capability was lost during the wait, and is back. A retry is cheaper than a full read of the source.
		return Point{}, err
	}
	if err := s.checkCapability(req); err != nil {
		return Point{}, err
	}
	return s.startFromSource(ctx, req)
}

// checkCapability refuses a watch-list that the source cannot serve. It answers 500, on which clients
// fall back to LIST. They would keep retrying a 410, a 429 or a "too large resource version".
func (s *Server) checkCapability(req *watchRequest) error {
	if !req.List {
		return nil
	}
	status := s.source.Capability()
	if status.State == feature.Supported {
		return nil
	}
	s.cache.Metrics.Refused.Inc()
	return apierrors.NewInternalError(fmt.Errorf("a watch stream was requested by the client but the required storage feature %s is disabled: %s",
		apistorage.RequestWatchProgress, status.Reason))
}

// startFromSource reads the initial state from the source. The cache's log then
// reaches that revision by itself, with the next event.
func (s *Server) startFromSource(ctx context.Context, req *watchRequest) (Point, error) {
	snapshot, err := s.cache.Snapshot(ctx, cache.Freshness{FillOnly: true})
	if err != nil {
		return Point{}, err
	}
	if !req.Latest && snapshot.Revision >= req.Revision {
		return pointOf(snapshot), nil
	}
	if err := s.cache.Origin.AwaitRevision(ctx, req.Revision); err != nil {
		return Point{}, err
	}
	all := ListRequest{request.List{Range: req.Range, Age: req.Age, From: req.Key}, req.pred, req.selector}
	all.Predicate.Limit = 0
	at, err := s.ReadSource(ctx, all)
	s.cache.Origin.Saw(snapshot, at.Revision)
	at.Snapshot = snapshot
	return at, err
}

// resume finds the start of a watch without initial events.
func (s *Server) resume(ctx context.Context, req *watchRequest) (Point, error) {
	snapshot, err := s.cache.Snapshot(ctx, cache.Freshness{FillOnly: true})
	if err != nil {
		return Point{}, err
	}
	at := Point{Revision: req.Revision, Snapshot: snapshot, unproven: req.Revision > snapshot.Revision}
	switch {
	case req.Latest:
		at.Revision, err = s.cache.Origin.Revision(ctx)
	case req.Revision == 0:
		at.Revision = snapshot.Revision
	}
	return at, err
}

// checkStart fails if the point is too old to resume from, or if the watch covers a value that cannot be read.
func (s *Server) checkStart(req *watchRequest, at Point) error {
	if req.Initial {
		return s.checkFaults(at.State, req.Range, "", &req.selector)
	}
	if err := at.Snapshot.CheckStart(at.after(), s.cache.Source.CompactRevision()); err != nil {
		return err
	}
	// A bad entry from after the start fails the watch later, when the watch reads it from the log.
	for bad := range at.Snapshot.State.Bad(req.Range, "") {
		if fault := req.selector.FaultOf(bad); fault != nil && bad.Revision <= at.Revision && at.Revision <= at.Snapshot.Revision {
			return fault
		}
	}
	return nil
}
