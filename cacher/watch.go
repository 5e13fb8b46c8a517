package cacher

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"
	utilflowcontrol "k8s.io/apiserver/pkg/util/flowcontrol"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/base/stream"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/storage"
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
	// unproven says that the backend may not have reached revision.
	unproven bool
}

// Watch reports the changes at or under key. Unless the cache has
// PrivateObjects, the objects of ADDED, MODIFIED and DELETED events are
// runtime.CacheableObjects that also implement metav1.Object.
//
// A malformed request and a 429 come as errors, and anything else as an ERROR event.
func (c *Cacher) Watch(ctx context.Context, key string, opts apistorage.ListOptions) (watch.Interface, error) {
	req, err := request.ParseWatch(c.config.ResourcePrefix, key, opts)
	if err != nil {
		return nil, err
	}
	if !c.root.Contains(req.Key) {
		return c.backend.Watch(ctx, key, opts)
	}
	traced, span := c.trace(ctx, "cacher.Watch", key)
	defer span.End(slowRequest)

	var at start
	if req.Initial {
		at, err = c.waitUntilWatchCacheFreshAndForceAllEvents(traced, req)
	} else {
		at, err = c.resume(traced, req)
	}
	if err != nil {
		utilflowcontrol.WatchInitialized(ctx)
		if unanswerable(err) && ctx.Err() == nil {
			return nil, c.tooManyRequests(err)
		}
		return stream.Failed(ctx, err), nil
	}
	return c.startWatcher(ctx, req, opts.Predicate, at), nil
}

// waitUntilWatchCacheFreshAndForceAllEvents finds the state whose every object
// a watch gets as an initial event. It is the one place where a watch waits for
// freshness.
func (c *Cacher) waitUntilWatchCacheFreshAndForceAllEvents(ctx context.Context, req request.Watch) (start, error) {
	began := time.Now()
	if req.List {
		if err := c.refuseWatchList(c.capability(ctx, began.Add(startPatience))); err != nil {
			return start{}, err
		}
	}
	v, err := c.awaitSince(ctx, began, req.Age, watchPatience)
	if errors.Is(err, errNoProgress) {
		if !req.List {
			return c.startFromBackend(ctx, req, began)
		}
		// The capability was lost during the wait.
		if refusal := c.refuseWatchList(c.capability(ctx, began)); refusal != nil {
			err = refusal
		}
	}
	if err != nil {
		return start{}, err
	}
	return start{era: v.era, revision: v.revision, state: v.state}, c.faults(v.state, req.Range, "")
}

// refuseWatchList answers 500, on which clients fall back to LIST. They would
// keep retrying a 410, a 429 or a "too large resource version".
func (c *Cacher) refuseWatchList(status feature.Status) error {
	if status.State == feature.Supported {
		return nil
	}
	c.metrics.Refused.Inc()
	return apierrors.NewInternalError(errors.New("a watch-list cannot be served: " + status.Reason))
}

// startFromBackend reads the initial state from the backend. The cache's log
// then reaches that revision by itself, with the next event.
func (c *Cacher) startFromBackend(ctx context.Context, req request.Watch, began time.Time) (start, error) {
	v, err := c.filled(ctx, began.Add(startPatience))
	if err != nil {
		return start{}, err
	}
	if !req.Latest && v.revision >= req.Revision {
		return start{era: v.era, revision: v.revision, state: v.state}, c.faults(v.state, req.Range, "")
	}
	if err := c.proveRevision(ctx, req.Revision); err != nil {
		return start{}, err
	}
	tree := index.NewBuilder()
	revision, err := c.backend.Snapshot(ctx, req.Range, 0, func(item storage.Item) error {
		tree.Set(item.Key, c.entry(item))
		return nil
	})
	if err != nil {
		return start{}, err
	}
	state := tree.Freeze()
	return start{era: v.era, revision: revision, state: state}, c.faults(state, req.Range, "")
}

// resume finds the start of a watch without initial events.
func (c *Cacher) resume(ctx context.Context, req request.Watch) (start, error) {
	v, err := c.filled(ctx, time.Now().Add(startPatience))
	if err != nil {
		return start{}, err
	}
	at := start{era: v.era, revision: req.Revision, unproven: req.Revision > v.revision}
	if req.Latest {
		if at.revision, err = c.currentRevision(ctx); err != nil {
			return start{}, err
		}
	} else if req.Revision == 0 {
		at.revision = v.revision
	}
	// What the backend has compacted is refused here too, so that instances
	// agree. A watch that has missed no event is served however old it is.
	if at.revision < v.era.barrier || v.era.log.Changed(at.revision, c.backend.CompactRevision()) {
		return start{}, stream.Expired()
	}
	// A bad entry that comes later than the start is met in the log, in its turn.
	for bad := range v.state.Bad(req.Range, "") {
		if bad.Revision <= at.revision && at.revision <= v.revision {
			return start{}, bad.Fault.Err
		}
	}
	return at, nil
}

// proveRevision gives the backend a while to reach a revision.
func (c *Cacher) proveRevision(ctx context.Context, revision int64) error {
	for deadline := time.Now().Add(readPatience); ; {
		v := c.view.Load()
		if revision <= v.revision {
			return nil
		}
		current, err := c.currentRevision(ctx)
		if err != nil || current >= revision {
			return err
		}
		if !time.Now().Before(deadline) || c.running.Context().Err() != nil {
			return request.TooLarge(revision, current)
		}
		c.waitFor(ctx, nil, time.Now().Add(lastProgressRetry))
	}
}
