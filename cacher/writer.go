package cacher

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/engine/eventlog"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/storage"
)

const (
	// tick is how often history and encodings are trimmed, and chores looked at.
	tick = time.Second
	// firstRetry doubles up to lastRetry while the backend keeps failing.
	firstRetry = 50 * time.Millisecond
	lastRetry  = 2 * time.Second

	// Waking a watcher costs as much as sending it several events. So once a crowd
	// has been woken, the next events gather for restPerWatcher each, up to maxRest.
	crowd          = 100
	restPerWatcher = 20 * time.Microsecond
	maxRest        = 20 * time.Millisecond
)

// writer is the one goroutine that changes the cache during an era.
type writer struct {
	*Cacher
	era  *era
	core *core

	feed   storage.Feed // nil between a break and the next comparison
	cutOff time.Time
	edits  chan edit        // from the chores
	rested <-chan time.Time // nil unless watchers are resting
}

// write runs one era after another, until the cache is closed.
func (c *Cacher) write(ctx context.Context) {
	var retry backoff
	for rebuild := false; ; {
		began := time.Now()
		w, err := c.fill(ctx, rebuild)
		if ctx.Err() == nil {
			c.metrics.Filled(began, err)
		}
		if err == nil {
			err = w.run()
			rebuild = true
			c.publish(view{cutOff: time.Now()})
			c.progress.reset()
			c.encodings.Clear()
		}
		if ctx.Err() != nil {
			return
		}
		if d, ok := errors.AsType[*divergence](err); ok {
			c.metrics.Rebuilt(d.cause)
			klog.ErrorS(err, "Rebuilding the cache", "resource", c.config.GroupResource, "cause", d.cause)
		} else {
			klog.ErrorS(err, "Filling the cache failed", "resource", c.config.GroupResource)
		}
		retry.wait(ctx, began)
	}
}

// fill starts an era, and publishes its first view. The feed is opened first: a
// watch from the current revision is in step at once and, as long as it is read,
// cannot be overtaken by a compaction while the snapshot is decoded.
func (c *Cacher) fill(ctx context.Context, rebuild bool) (w *writer, err error) {
	e := &era{}
	e.ctx, e.end = context.WithCancelCause(ctx)
	defer func() {
		if err != nil {
			e.end(err)
		}
	}()
	current, err := c.backend.GetCurrentResourceVersion(e.ctx)
	if err != nil {
		return nil, err
	}
	feed, err := c.backend.Follow(e.ctx, c.root, storage.FeedOptions{After: int64(current)})
	if err != nil {
		return nil, err
	}
	tree, gathered := index.NewBuilder(), gather(feed)
	revision, err := c.backend.Snapshot(e.ctx, c.root, 0, func(item storage.Item) error {
		share(item, nil)
		tree.Set(item.Key, c.entry(item))
		return nil
	})
	backlog := gathered()
	if err == nil && revision < int64(current) {
		err = errors.New("the backend went back while the cache was filling")
	}
	if err != nil {
		feed.Close()
		return nil, err
	}
	w = &writer{Cacher: c, era: e, feed: feed, edits: make(chan edit)}
	w.core = newCore(tree, revision, c.config.HistoryBytes, c.entry)
	if e.log = w.core.log; rebuild {
		e.barrier = revision
	}
	if err := w.apply(backlog); err != nil {
		feed.Close()
		return nil, err
	}
	return w, nil
}

// gather reads a feed until the function that it returns is called.
func gather(feed storage.Feed) func() []storage.Revision {
	result := make(chan []storage.Revision)
	go func() {
		var all []storage.Revision
		for from := feed.Revisions(); ; {
			select {
			case revisions, ok := <-from:
				if all = append(all, revisions...); !ok {
					from = nil
				}
			case result <- all:
				return
			}
		}
	}()
	return func() []storage.Revision { return <-result }
}

func (c *Cacher) entry(item storage.Item) *index.Entry {
	return index.NewEntry(item, c.config.GetAttrs)
}

// run serves the era, and returns why it ended.
func (w *writer) run() error {
	var helpers sync.WaitGroup
	defer helpers.Wait()
	helpers.Go((&chores{Cacher: w.Cacher, era: w.era, edits: w.edits}).run)
	helpers.Go(func() { w.trim(w.era) })

	var retry backoff
	for began := time.Now(); w.era.ctx.Err() == nil; began = time.Now() {
		var err error
		if w.feed == nil {
			err = w.reconnect()
		}
		if err == nil {
			err = w.follow()
			w.feed.Close()
			w.feed, w.cutOff = nil, time.Now()
		}
		if d := asDivergence(err); d != nil {
			w.era.end(d)
		} else if w.era.ctx.Err() == nil {
			w.publishView()
			klog.V(2).InfoS("Reopening the cache's feed", "resource", w.config.GroupResource, "err", err)
			retry.wait(w.era.ctx, began)
		}
	}
	w.core.state.AssertUnchanged()
	return context.Cause(w.era.ctx)
}

// reconnect opens a feed, and makes sure that it goes on from the same history.
func (w *writer) reconnect() error {
	feed, err := w.backend.Follow(w.era.ctx, w.root, storage.FeedOptions{After: w.core.revision})
	if err != nil {
		return err
	}
	if err := w.compare(w.era.ctx, w.core.state, w.core.revision, true); err != nil {
		feed.Close()
		return err
	}
	w.feed = feed
	w.publishView()
	return nil
}

// follow applies the feed until it ends.
func (w *writer) follow() error {
	defer w.wake()
	for {
		select {
		case <-w.rested:
			w.wake()
		case <-w.era.ctx.Done():
			return nil
		case edit := <-w.edits:
			edit.apply(w.core)
			w.publishView()
			close(edit.published)
		case revisions, ok := <-w.feed.Revisions():
			if !ok {
				return w.feed.Err()
			}
			if err := w.apply(revisions); err != nil {
				return err
			}
		}
	}
}

func (w *writer) apply(revisions []storage.Revision) error {
	now := time.Now()
	for _, revision := range revisions {
		if err := w.core.apply(revision, now); err != nil {
			return err
		}
		if changes := float64(len(revision.Changes)); changes > 0 {
			w.metrics.Received.Add(changes)
			w.metrics.Dispatched.Add(changes)
			w.metrics.Applied(now.Sub(revision.Received))
		}
	}
	if w.publishView(); w.rested == nil {
		w.wake()
	}
	return nil
}

func (w *writer) wake() {
	w.rested = nil
	round := w.core.log.Woken()
	if len(round) >= crowd {
		w.rested = time.After(min(time.Duration(len(round))*restPerWatcher, maxRest))
	}
	round.Leave() // the writer waits for no reader
}

func (w *writer) publishView() {
	w.publish(view{era: w.era, state: w.core.state, revision: w.core.revision, feed: w.feed, cutOff: w.cutOff})
}

// trim frees what has had its time. It needs no turn of the writer's, so it
// goes on while the backend is away.
func (c *Cacher) trim(e *era) {
	for group.Sleep(e.ctx, tick) {
		now := time.Now()
		e.log.Trim(func(r *eventlog.Record) bool { return now.Sub(r.Applied) > c.config.HistoryWindow })
		c.encodings.Expire(now)
		e.catchUp.expire(now.Add(-segmentLifetime))
		c.metrics.Holds(c.view.Load().revision, e.log.Len())
	}
}

// backoff spaces out attempts that fail quickly.
type backoff struct{ pause time.Duration }

// wait pauses after an attempt that began at the given time.
func (b *backoff) wait(ctx context.Context, began time.Time) {
	if time.Since(began) > lastRetry {
		b.pause = 0
	}
	group.Sleep(ctx, wait.Jitter(b.pause, 0.5))
	b.pause = min(max(2*b.pause, firstRetry), lastRetry)
}
