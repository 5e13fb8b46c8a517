package cache

import (
	"errors"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/cache/replica"
	"github.com/freshet-io/freshet/storage"
)

// writer follows the source during one epoch. It has one goroutine.
type writer struct {
	*Cache
	epoch *epoch
	// stuck brings a feed that should be reopened.
	stuck chan storage.Feed

	// mu is held from a change of the replica until the change is published. Background tasks take it too.
	mu      sync.Mutex
	replica *replica.Replica

	// feed is nil from a break until another feed is open. Meanwhile, broken is the feed that broke.
	feed, broken storage.Feed
	// unchecked is nil, unless the state from before a break is still being compared. It is closed once the comparison has succeeded.
	unchecked chan struct{}
	// cutOff is when the cache last ceased to be live.
	cutOff  time.Time
	helpers sync.WaitGroup
}

// run follows one feed after another, until the epoch ends.
func (w *writer) run() {
	defer w.helpers.Wait()
	retries.Repeat(w.epoch.ctx, func() (done bool) {
		err := w.follow()
		if rebuildCause(err) != "" {
			w.epoch.end(err)
		}
		if w.epoch.ctx.Err() == nil {
			w.apply(nil)
			klog.V(2).InfoS("Reopening the cache's feed", "resource", w.Metrics.Resource, "err", err)
		}
		return false
	})
	// An epoch can end before its first feed has been followed.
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
	for w.epoch.ctx.Err() == nil {
		select {
		case <-w.epoch.ctx.Done():
		case <-w.unchecked:
			w.unchecked = nil
			w.apply(nil)
		case feed := <-w.stuck:
			if feed == w.feed {
				return errors.New("it is stuck")
			}
		case revisions, open := <-w.feed.Revisions():
			if !open {
				return w.feed.Err()
			}
			w.apply(revisions)
		}
	}
	return nil
}

// apply publishes a snapshot with these revisions, and with the feed as it is now.
// If a revision does not fit, apply ends the epoch.
func (w *writer) apply(revisions []storage.Revision) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	for _, revision := range revisions {
		if err := w.replica.Apply(revision, now); err != nil {
			w.epoch.end(err)
			return
		}
		if len(revision.Changes) > 0 {
			w.Metrics.Applied(len(revision.Changes), now.Sub(revision.Received))
		}
	}
	next := Snapshot{State: w.replica.State, Revision: w.replica.Revision, Changes: w.earlierChanges + w.replica.Changes, epoch: w.epoch, cutOff: w.cutOff}
	if w.unchecked == nil {
		next.feed = w.feed
	}
	w.publish(next)
}

// edit lets a background task change the replica without changing its revision.
func (w *writer) edit(change func(*replica.Replica)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.epoch.ctx.Err() != nil {
		return
	}
	change(w.replica)
	next := *w.Current()
	next.State = w.replica.State
	w.publish(next)
}

func (w *writer) disconnect() {
	w.feed.Close()
	w.feed, w.broken = nil, w.feed
	if w.unchecked == nil {
		w.cutOff = time.Now()
	}
}

// reconnect opens a feed, and makes sure that it continues the same history.
//
// A source that has stayed up cannot have been restored. Its events go on at
// once, and only consistent reads wait for a comparison of the keys. After an
// outage, everything waits for a comparison of the values too.
func (w *writer) reconnect() error {
	from := w.Current()
	feed, err := w.openFeed(w.epoch.ctx, from.Revision)
	if err != nil {
		return err
	}
	monitored, ok := feed.(storage.MonitoredFeed)
	if ok && monitored.Continues(w.broken) {
		w.compareInBackground(from)
	} else if err := w.ruleOutRestore(from); err != nil {
		feed.Close()
		return err
	}
	w.feed, w.broken = feed, nil
	w.apply(nil)
	return nil
}

// ruleOutRestore checks that the source still has the cache's state, and has not lost a later revision that a watch may be at.
func (w *writer) ruleOutRestore(from *Snapshot) error {
	if err := w.compare(w.epoch.ctx, from.State, from.Revision, withValues); err != nil {
		return err
	}
	if w.epoch.seen.Load() <= from.Revision {
		return nil
	}
	// This ends the epoch if the source has gone back.
	_, err := w.Origin.revisionWithin(w.epoch.ctx, revisionTimeout)
	return err
}

// compareInBackground retries until it has a result, and ends the epoch if the cache differs from the source.
// It does nothing while the comparison from an earlier break is still running.
func (w *writer) compareInBackground(from *Snapshot) {
	if w.unchecked != nil {
		return
	}
	passed := make(chan struct{})
	w.unchecked = passed
	attempt := func() (done bool) {
		err := w.compare(w.epoch.ctx, from.State, from.Revision, keysOnly)
		switch current := w.Current(); {
		case err == nil:
			close(passed)
		case errors.Is(err, storage.ErrCompacted) && current.Revision > from.Revision:
			from = current // A compaction has overtaken the revision, but the feed has moved on.
		case rebuildCause(err) != "":
			w.epoch.end(err)
		}
		return err == nil
	}
	w.helpers.Go(func() {
		defer w.running.Recover()
		retries.Repeat(w.epoch.ctx, attempt)
	})
}
