package engine

// This file starts a watcher, and sends its initial events.

import (
	"cmp"
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"
	utilflowcontrol "k8s.io/apiserver/pkg/util/flowcontrol"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/base/stream"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/internal/engine/shared"
)

func (e *Engine) startWatcher(ctx context.Context, req request.Watch, pred apistorage.SelectionPredicate, at start) watch.Interface {
	w := e.newWatcher(ctx, req, pred, at)
	initial := initialEvents{
		state:       at.state,
		revision:    at.revision,
		endBookmark: req.List,
		patience:    e.config.HistoryWindow,
		wishes:      e.wishes,
		scans:       &e.scans,
	}
	var err error
	// One key's events fit in the channel, so they need no goroutine to wait for them.
	if !req.Recursive {
		err = initial.send(w)
	}
	revision, unproven := at.revision, at.unproven
	go func() {
		if req.Recursive {
			err = initial.send(w)
		}
		utilflowcontrol.WatchInitialized(w.ctx)
		if err == nil && unproven {
			err = e.fresh.proveRevision(w.ctx, revision, time.Now().Add(readPatience))
		}
		if err != nil {
			w.end(err)
			return
		}
		if pred.AllowWatchBookmarks {
			w.startBookmarks()
		}
		w.work()
	}()
	if w.lens.private {
		return w.out
	}
	return &guardedWatch{out: w.out, privacy: &e.privacy, request: ctx}
}

// initialEvents is what a watcher sends before it turns to the log.
type initialEvents struct {
	// state is nil if there is nothing to send, or no more.
	state       *index.State
	revision    int64
	endBookmark bool
	// patience is how long the client may read nothing. After a whole history
	// window, the state that it holds on to is a second copy of the cache.
	patience time.Duration
	wishes   wishes
	scans    *scans
}

func (i *initialEvents) send(w *watcher) error {
	state := i.state
	if state == nil {
		return nil
	}
	i.state = nil
	w.out.Partial = true
	defer w.lens.pool.SendingInitial()()

	stall := time.NewTimer(i.patience)
	defer stall.Stop()
	// The encoding of one key is not worth keeping.
	kind := shared.Event{Initial: w.lens.scope.Recursive}
	sent := 0
	var sendErr error
	query := index.Query{Range: w.lens.scope, Selector: &w.lens.selector}
	err := query.Run(state, func(entry *index.Entry) bool {
		sent++
		if w.out.Room() == 0 {
			stall.Reset(i.patience)
		}
		sendErr = w.out.SendUntil(w.ctx, w.lens.event(watch.Added, entry, kind), stall.C)
		return sendErr == nil
	})
	i.wishes.add(&query)
	i.scans.add(w.ctx, &query)
	w.metrics.Initial.Add(float64(sent))
	if errors.Is(sendErr, stream.ErrStalled) {
		expired := apierrors.NewResourceExpired("the client stopped reading the initial events")
		w.notices.slow.log(w, expired)
		return expired
	}
	if err := cmp.Or(err, sendErr); err != nil {
		return err
	}
	if i.endBookmark {
		if err := w.sendBookmark(i.revision, true); err != nil {
			return err
		}
	}
	w.out.Partial = false
	return nil
}
