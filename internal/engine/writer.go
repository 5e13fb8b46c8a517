package engine

import (
	"context"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/storage"
)

// Waking a watcher costs as much as sending it several events. So once a crowd
// has been woken, the next events gather for restPerWatcher each, up to maxRest.
const (
	crowd          = 100
	restPerWatcher = 20 * time.Microsecond
	maxRest        = 20 * time.Millisecond
)

// writer is the one goroutine that changes the cache during an era.
//
// Invariant: a watcher is woken for a revision only after an edition has it.
type writer struct {
	resource *resource
	era      *era
	core     *core
	shelf    *shelf
	editor   editor

	// feed is nil from a break until the next comparison has passed.
	feed storage.Feed
	// cutOff is when feed became nil.
	cutOff time.Time
	// rested fires when the watchers may be woken again. It is nil if they may now.
	rested <-chan time.Time
	rounds sync.WaitGroup
}

// run follows one feed after another, until the era ends.
func (w *writer) run() {
	defer w.rounds.Wait()
	var retry backoff
	for w.era.ctx.Err() == nil {
		began := time.Now()
		err := w.follow()
		if d := asDivergence(err); d != nil {
			w.era.end(d)
		}
		if w.era.ctx.Err() != nil {
			break
		}
		w.publish()
		klog.V(2).InfoS("Reopening the cache's feed", "resource", w.resource.name, "err", err)
		retry.wait(w.era.ctx, began)
	}
	// An era can end before its first feed has been followed.
	if w.feed != nil {
		w.disconnect()
	}
}

// follow applies one feed until that ends.
func (w *writer) follow() error {
	if w.feed == nil {
		if err := w.reconnect(); err != nil {
			return err
		}
	}
	defer w.disconnect()
	defer w.wake()
	for {
		select {
		case <-w.era.ctx.Done():
			return nil
		case <-w.rested:
			w.wake()
		case edit := <-w.editor:
			edit.apply(w.core)
			w.publish()
			close(edit.published)
		case revisions, open := <-w.feed.Revisions():
			if !open {
				return w.feed.Err()
			}
			if err := w.apply(revisions); err != nil {
				return err
			}
		}
	}
}

// reconnect opens a feed, and makes sure that it goes on from the same history.
func (w *writer) reconnect() error {
	feed, err := w.resource.follow(w.era.ctx, w.core.revision)
	if err != nil {
		return err
	}
	if err := w.resource.compare(w.era.ctx, w.core.state, w.core.revision, withContents); err != nil {
		feed.Close()
		return err
	}
	w.feed = feed
	w.publish()
	return nil
}

func (w *writer) disconnect() {
	w.feed.Close()
	w.feed = nil
	w.cutOff = time.Now()
}

func (w *writer) apply(revisions []storage.Revision) error {
	now := time.Now()
	for _, revision := range revisions {
		if err := w.core.apply(revision, now); err != nil {
			return err
		}
		if len(revision.Changes) > 0 {
			w.resource.metrics.Applied(len(revision.Changes), now.Sub(revision.Received))
		}
	}
	w.publish()
	if w.rested == nil {
		w.wake()
	}
	return nil
}

func (w *writer) publish() {
	w.shelf.publish(edition{
		era:      w.era,
		state:    w.core.state,
		revision: w.core.revision,
		healings: w.core.healings,
		feed:     w.feed,
		cutOff:   w.cutOff,
	})
}

// wake starts a round for the watchers that have got work since the last one.
func (w *writer) wake() {
	round := w.core.log.Woken()
	if len(round) > 0 {
		w.rounds.Go(round.Run)
	}
	w.rested = nil
	if len(round) >= crowd {
		w.rested = time.After(min(time.Duration(len(round))*restPerWatcher, maxRest))
	}
}

// editor lets the chores have the writer change the core for them.
type editor chan edit

type edit struct {
	apply     func(*core)
	published chan struct{}
}

func newEditor() editor { return make(editor) }

// edit returns once readers can see the change, or ctx has ended.
func (e editor) edit(ctx context.Context, apply func(*core)) {
	published := make(chan struct{})
	select {
	case e <- edit{apply, published}:
		<-published
	case <-ctx.Done():
	}
}
