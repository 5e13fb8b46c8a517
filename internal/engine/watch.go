package engine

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
	"github.com/freshet-io/freshet/internal/engine/index"
)

// watchPatience is how long a watch waits for a lagging cache. Refusing it
// sooner would only make the client start again, for a later revision.
const watchPatience = 30 * time.Second

// start is where a watch begins.
type start struct {
	era      *era
	revision int64
	// state gives the initial events. It is nil if there are none.
	state *index.State
	// unproven says that the source may not have reached revision.
	unproven bool
}

func startAt(ed *edition) start { return start{era: ed.era, revision: ed.revision, state: ed.state} }

// Watch reports the changes at or under key. A malformed request and a 429 come
// as errors, and anything else as an ERROR event.
func (e *Engine) Watch(ctx context.Context, key string, opts apistorage.ListOptions) (watch.Interface, error) {
	req, err := request.ParseWatch(e.config.ResourcePrefix, key, opts)
	if err != nil {
		return nil, err
	}
	traced, span := e.trace(ctx, "cacher.Watch", key)
	defer span.End(slowRequest)

	at, err := e.findStart(traced, req)
	if err == nil {
		return e.startWatcher(ctx, req, opts.Predicate, at), nil
	}
	utilflowcontrol.WatchInitialized(ctx)
	if unanswerable(err) && ctx.Err() == nil {
		return nil, e.resource.tooManyRequests(err)
	}
	return stream.Failed(ctx, err), nil
}

func (e *Engine) findStart(ctx context.Context, req request.Watch) (start, error) {
	if !req.Initial {
		return e.resume(ctx, req)
	}
	at, err := e.waitUntilWatchCacheFreshAndForceAllEvents(ctx, req)
	if err != nil {
		return start{}, err
	}
	return at, e.faults(at.state, req.Range, "")
}

// waitUntilWatchCacheFreshAndForceAllEvents finds the state whose every object
// a watch gets as an initial event. It is the one place where a watch waits for
// freshness.
func (e *Engine) waitUntilWatchCacheFreshAndForceAllEvents(ctx context.Context, req request.Watch) (start, error) {
	began := time.Now()
	if req.List && e.through == nil {
		status := e.fresh.capability(ctx, began.Add(startPatience))
		if status.State != feature.Supported {
			return start{}, e.refuseWatchList(status)
		}
	}
	ed, err := e.fresh.awaitSince(ctx, began, req.Age, watchPatience)
	switch {
	case err == nil:
		return startAt(ed), nil
	case !errors.Is(err, errNoProgress):
		return start{}, err
	case !req.List || e.through != nil:
		return e.startFromSource(ctx, req, began)
	}
	// The capability was lost during the wait. If it is back, the client may try again.
	if status := e.fresh.status(); status.State != feature.Supported {
		return start{}, e.refuseWatchList(status)
	}
	return start{}, err
}

// refuseWatchList answers 500, on which clients fall back to LIST. They would
// keep retrying a 410, a 429 or a "too large resource version".
func (e *Engine) refuseWatchList(status feature.Status) error {
	e.metrics.Refused.Inc()
	return apierrors.NewInternalError(fmt.Errorf("a watch stream was requested by the client but the required storage feature %s is disabled: %s",
		apistorage.RequestWatchProgress, status.Reason))
}

// startFromSource reads the initial state from the source. The cache's log then
// reaches that revision by itself, with the next event.
func (e *Engine) startFromSource(ctx context.Context, req request.Watch, began time.Time) (start, error) {
	ed, err := e.fresh.filled(ctx, began.Add(startPatience))
	if err != nil {
		return start{}, err
	}
	if !req.Latest && ed.revision >= req.Revision {
		return startAt(ed), nil
	}
	read, err := e.readSource(ctx, req)
	if err != nil {
		return start{}, err
	}
	return start{era: ed.era, revision: read.revision, state: read.state}, nil
}

func (e *Engine) readSource(ctx context.Context, req request.Watch) (snapshot, error) {
	if e.through != nil {
		return e.through.state(ctx, req.Range, req.Age)
	}
	if err := e.fresh.proveRevision(ctx, req.Revision, time.Now().Add(readPatience)); err != nil {
		return snapshot{}, err
	}
	return e.snapshots.read(ctx, scopeAt{Range: req.Range})
}

// resume finds the start of a watch without initial events.
func (e *Engine) resume(ctx context.Context, req request.Watch) (start, error) {
	ed, err := e.fresh.filled(ctx, time.Now().Add(startPatience))
	if err != nil {
		return start{}, err
	}
	at := start{era: ed.era, revision: req.Revision, unproven: req.Revision > ed.revision}
	switch {
	case req.Latest:
		at.revision, err = e.fresh.head.current(ctx, time.Now().Add(readPatience))
		if err != nil {
			return start{}, err
		}
	case req.Revision == 0:
		at.revision = ed.revision
	}
	// What the source has compacted is refused here too, so that instances
	// agree. A watch that has missed no event is served however old it is.
	compacted := e.resource.source.CompactRevision()
	if at.revision < ed.era.barrier || ed.era.log.Changed(at.revision, compacted) {
		return start{}, tooOld(at.revision, max(ed.era.barrier, compacted), "")
	}
	// A bad entry that comes later than the start is met in the log, in its turn.
	for bad := range ed.state.Bad(req.Range, "") {
		if bad.Revision <= at.revision && at.revision <= ed.revision {
			return start{}, bad.Fault.Err
		}
	}
	return at, nil
}
