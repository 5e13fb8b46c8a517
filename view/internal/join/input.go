package join

// This file follows one source for one engine, and queues its revisions as steps.

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/source"
)

var emptyState = index.NewBuilder().Freeze()

// step is a source at one revision, and what has changed since the step before. Only next ever changes, under the engine's lock.
type step struct {
	revision int64
	state    *index.State
	indexes  map[*Index]*indexTree

	keys []string
	// changed has the dependencies that the step changes. It has the whole source if an object has become readable or
	// unreadable, since that can change the answer to any look-up in an index.
	changed []dependency
	// isJump says that the revisions in between are unknown, and wentBack that the source was restored.
	isJump, wentBack bool
	next             *step
}

// sources has a step of each input, by its number.
type sources []*step

// input is a source as far as an engine has read it.
//
// Invariant: the steps from applied to head are all the source's changes up to through.
type input struct {
	source *Source
	source.Cached
	number int
	// readByAccess says that a request's access has depended on the source.
	readByAccess atomic.Bool

	// The engine's lock guards the rest. The steps stay as they are while the source is away.
	applied, head *step
	// subscription is nil until the source has been read.
	subscription *cache.Subscription
	epoch        int
	// position is the revision that the subscription has reached. verified is a revision up to which a comparison has
	// found no further change.
	position, verified int64
	// wanted is the highest revision for which a request waits for a proof.
	wanted int64
	// readByConvert says that a conversion has read the source. readAcrossNamespaces says that one has read outside its
	// origin's namespace.
	readByConvert, readAcrossNamespaces bool
}

func newInput(s *Source, opened source.Cached, number int, indexes []*Index) *input {
	start := &step{state: emptyState, indexes: map[*Index]*indexTree{}}
	for _, ix := range indexes {
		if ix.Source == s {
			start.indexes[ix] = newIndexTree()
		}
	}
	return &input{source: s, Cached: opened, number: number, applied: start, head: start}
}

func (in *input) cache() *cache.Cache { return in.Server.Cache() }

func (in *input) root() storage.Range { return in.cache().Root }

func (in *input) age() time.Duration { return max(in.LastSync.Age(), in.cache().Lag()) }

// through is the revision up to which the input is complete.
func (in *input) through() int64 { return max(in.position, in.verified) }

// appliedThrough is the revision up to which the steps have been applied.
func (in *input) appliedThrough() int64 {
	if next := in.applied.next; next != nil {
		if next.isJump {
			return in.applied.revision
		}
		return next.revision - 1
	}
	return in.through()
}

// isLive reports whether the source is being followed, and cannot have been restored unnoticed.
func (in *input) isLive() bool {
	now := in.cache().Current()
	return in.subscription != nil && now.Live() && now.Epoch() == in.epoch
}

// checkAge fails for a source that has been away for longer than the view allows.
func (e *Engine) checkAge(in *input) error {
	if age := in.age(); age > e.Served.AgeLimit(in.Cycle) {
		return apierrors.NewServiceUnavailable(fmt.Sprintf("the view of %s reads %s, which has been away for %s", e.Served.Resource, in.source.Name, age.Round(time.Second)))
	}
	return nil
}

func (e *Engine) follow(ctx context.Context, in *input) {
	defer in.source.release()
	for ctx.Err() == nil {
		now := in.cache().Current()
		e.update(func() {})
		select {
		case <-now.Stale():
		case <-ctx.Done():
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if in.subscription != nil {
		in.subscription.Close()
	}
	e.closed = true
}

// pull queues a step for each new revision in the source's cache. It reports false if it had to skip revisions.
func (in *input) pull() (inStep bool) {
	now := in.cache().Current()
	if !now.Ready() {
		return true
	}
	inStep = in.subscription != nil && in.epoch == now.Epoch() && in.queueRevisions(now)
	// A bad entry heals without a revision.
	healed := inStep && in.position == now.Revision && in.head.state.BadLen() != now.State.BadLen()
	if now = in.cache().Current(); inStep && !healed || !now.Ready() {
		return true
	}
	in.jump(now, now.State, now.Revision)
	return false
}

// queueRevisions reports false if the history no longer has the new revisions, or if one of them contradicts a
// comparison.
func (in *input) queueRevisions(now *cache.Snapshot) bool {
	for more := true; more && in.position < now.Revision; {
		read := in.subscription.Read(nil)
		if read.Gone {
			return false
		}
		for _, record := range read.Records {
			state := now.StateAt(record.Revision)
			if state == nil || record.Revision <= in.verified {
				return false
			}
			var keys []string
			for _, change := range record.Changes {
				keys = append(keys, change.Key)
			}
			for bad := range in.head.state.Bad(in.root(), "") {
				if state.Get(bad.Key) != bad {
					keys = append(keys, bad.Key)
				}
			}
			in.push(&step{revision: record.Revision, state: state, keys: keys})
		}
		in.position, more = read.Position, read.More
	}
	return true
}

// jump queues one step that leads straight to a state, and subscribes again from a snapshot's revision.
func (in *input) jump(from *cache.Snapshot, state *index.State, revision int64) {
	next := &step{revision: revision, state: state, keys: in.differences(state), isJump: true, wentBack: from.Revision < in.position}
	in.push(next)
	if in.subscription == nil {
		next.keys, next.changed = nil, nil // Everything is converted anyway, and the step may be kept for long.
	} else {
		in.subscription.Close()
	}
	in.subscription = from.Subscribe(from.Revision, in.root(), nil, func() {})
	in.epoch, in.position, in.verified, in.wanted = from.Epoch(), from.Revision, 0, 0
}

// differences returns the keys at which a state differs from the head's.
func (in *input) differences(state *index.State) (keys []string) {
	for entry := range state.All(in.root(), "") {
		if in.head.state.Get(entry.Key) != entry {
			keys = append(keys, entry.Key)
		}
	}
	for entry := range in.head.state.All(in.root(), "") {
		if state.Get(entry.Key) == nil {
			keys = append(keys, entry.Key)
		}
	}
	return keys
}

// push fills in a step's indexes and dependencies from its state and keys, and appends the step to the queue.
func (in *input) push(next *step) {
	next.indexes = make(map[*Index]*indexTree, len(in.head.indexes))
	for ix, tree := range in.head.indexes {
		next.indexes[ix] = tree.clone()
	}
	for _, key := range next.keys {
		next.changed = append(next.changed, in.objectAt(key))
		for ix, tree := range next.indexes {
			more, faultChanged := tree.replace(ix, source.IDOfKey(in.Prefix, key).Namespace, in.head.state.Get(key), next.state.Get(key))
			next.changed = append(next.changed, more...)
			if faultChanged {
				next.changed = append(next.changed, dependency{source: in.source})
			}
		}
	}
	in.head.next, in.head = next, next
}

// isOverdue reports whether the next step has waited so long that the source's history has dropped it. That bounds the queue.
func (in *input) isOverdue() bool {
	now := in.cache().Current()
	return in.applied.next != nil && now.Filled() && now.StateAt(in.applied.next.revision) == nil
}
