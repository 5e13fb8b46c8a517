package serve

// This file starts a watcher, and sends its initial events.

import (
	"cmp"
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	utilflowcontrol "k8s.io/apiserver/pkg/util/flowcontrol"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/stream"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/object"
)

// provePause spaces out the revision reads to a source that fails them at once.
const provePause = 100 * time.Millisecond

func (s *Server) startWatcher(ctx context.Context, req *watchRequest, at Point) watch.Interface {
	w := s.newWatcher(ctx, req, at)
	var err error
	// One key's events fit in the channel, so they need no goroutine to wait for them.
	if !req.Recursive {
		err = w.sendInitial(req, &at)
	}
	go func() {
		if req.Recursive {
			err = w.sendInitial(req, &at)
		}
		utilflowcontrol.WatchInitialized(w.ctx)
		if err == nil && at.unproven {
			err = w.proveStart(at.Revision)
		}
		if err != nil {
			w.end(err)
			return
		}
		if req.pred.AllowWatchBookmarks {
			w.startBookmarks()
		}
		w.work()
	}()
	return w.out
}

// proveStart fails if the source turns out not to have the revision. While the source does not answer, the watch stays open, as on upstream.
func (w *watcher) proveStart(revision int64) error {
	for {
		err := w.server.cache.Origin.AwaitRevision(w.ctx, revision)
		if !errors.Is(err, cache.ErrSilent) {
			return err
		}
		if !group.Sleep(w.ctx, provePause) {
			return w.ctx.Err()
		}
	}
}

func (req *watchRequest) sendingInitial(sending bool) {
	if req.onInitialEvents != nil {
		req.onInitialEvents(sending)
	}
}

// sendInitial sends the initial events, if there are any. It takes the state out of at, so that the watcher does not keep the state alive.
func (w *watcher) sendInitial(req *watchRequest, at *Point) error {
	state := at.State
	at.State, at.Snapshot = nil, nil
	if state == nil {
		return nil
	}
	w.out.Partial = true
	defer w.filter.objects.SendingInitial()()

	// Give up on a client that reads nothing for a whole history window. By then its state can be a second copy of the cache.
	timeout := w.server.cache.HistoryWindow
	stall := time.NewTimer(timeout)
	defer stall.Stop()
	kind := object.Event{Origin: object.Initial}
	if !w.filter.scope.Recursive {
		kind.Origin = object.Replayed // The encoding of one key is not worth keeping.
	}
	sent := 0
	var sendErr error
	query := index.Query{Range: w.filter.scope, Selector: &w.filter.selector}
	req.sendingInitial(true)
	err := query.Run(state, func(entry *index.Entry) bool {
		sent++
		if w.out.Room() == 0 {
			stall.Reset(timeout)
		}
		sendErr = w.out.SendUntil(w.ctx, w.filter.event(watch.Added, entry, kind), stall.C)
		return sendErr == nil
	})
	req.sendingInitial(false)
	w.server.noteScan(w.ctx, &query)
	w.server.cache.Metrics.Initial.Add(float64(sent))
	if errors.Is(sendErr, stream.ErrStalled) {
		expired := apierrors.NewResourceExpired("the client stopped reading the initial events")
		w.server.slowLog.log(w, expired)
		return expired
	}
	if err := cmp.Or(err, sendErr); err != nil {
		return err
	}
	if req.List {
		if err := w.sendBookmark(at.Revision, true); err != nil {
			return err
		}
	}
	w.out.Partial = false
	return nil
}
