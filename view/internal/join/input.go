package join

// This file follows one source for one engine.

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/source"
)

var emptyState = index.NewBuilder().Freeze()

// input is a source as far as an engine has applied it.
type input struct {
	source *Source
	Cached
	// readByAccess says that a request's access has depended on the source.
	readByAccess atomic.Bool

	// The engine's lock guards the rest. These two change only under mu too, so that a look-up need not wait for conversions.
	// state is nil until the source has been read. It stays as it is while the source is away.
	mu      sync.RWMutex
	state   *index.State
	indexes map[*Index]*indexTree

	revision     int64
	epoch        int
	subscription *cache.Subscription
	// These say whether a conversion has ever read the source, and outside its own namespace.
	readByConvert, readAcrossNamespaces bool
}

func (in *input) root() storage.Range { return in.Server.Cache().Root }

func (in *input) age() time.Duration { return max(in.LastSync.Age(), in.Server.Cache().Lag()) }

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
		now := in.Server.Cache().Current()
		e.mu.Lock()
		e.catchUp(in)
		close(e.applied)
		e.applied = make(chan struct{})
		e.mu.Unlock()
		select {
		case <-now.Stale():
		case <-ctx.Done():
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	in.unsubscribe()
	e.closed = true
}

// catchUp applies each revision that the source's cache has now. The caller has the lock.
func (e *Engine) catchUp(in *input) {
	now := in.Server.Cache().Current()
	if e.closed || !now.Ready() {
		return
	}
	inStep := in.subscription != nil && in.epoch == now.Epoch() && e.applyRevisions(in, now)
	// A bad entry heals without a revision.
	healed := inStep && in.revision == now.Revision && in.state.BadLen() != now.State.BadLen()
	if !inStep || healed {
		e.jumpTo(in, in.Server.Cache().Current())
	}
}

// catchUpAccess is called before a change of an input is applied. Otherwise a change
// of access that has arrived earlier could still be waiting for the lock.
func (e *Engine) catchUpAccess(before *input) {
	if e.inAccess {
		return
	}
	e.inAccess = true
	for _, in := range e.inputs {
		if in != before && in.readByAccess.Load() {
			e.catchUp(in)
		}
	}
	e.inAccess = false
}

// applyRevisions reports false if the history no longer has them.
func (e *Engine) applyRevisions(in *input, now *cache.Snapshot) bool {
	for more := true; more && in.revision < now.Revision; {
		read := in.subscription.Read(nil)
		if read.Gone {
			return false
		}
		for _, record := range read.Records {
			state := now.StateAt(record.Revision)
			if state == nil {
				return false
			}
			var keys []string
			for _, change := range record.Changes {
				keys = append(keys, change.Key)
			}
			for bad := range in.state.Bad(in.root(), "") {
				if state.Get(bad.Key) != bad {
					keys = append(keys, bad.Key)
				}
			}
			e.apply(in, state, keys)
		}
		in.revision, more = read.Position, read.More
	}
	return true
}

// jumpTo applies all that differs in a snapshot, and subscribes from there.
func (e *Engine) jumpTo(in *input, to *cache.Snapshot) {
	in.unsubscribe()
	if !to.Ready() {
		return
	}
	in.subscription = to.Subscribe(to.Revision, in.root(), nil, func() {})
	in.revision, in.epoch = to.Revision, to.Epoch()
	e.apply(in, to.State, differences(cmp.Or(in.state, emptyState), to.State, in.root()))
}

func (in *input) unsubscribe() {
	if in.subscription != nil {
		in.subscription.Close()
		in.subscription = nil
	}
}

func differences(before, after *index.State, root storage.Range) (keys []string) {
	for entry := range after.All(root, "") {
		if before.Get(entry.Key) != entry {
			keys = append(keys, entry.Key)
		}
	}
	for entry := range before.All(root, "") {
		if after.Get(entry.Key) == nil {
			keys = append(keys, entry.Key)
		}
	}
	return keys
}

// moveTo returns the dependencies that have changed. If an object has become
// unreadable or readable, so may the answer to any look-up in an index.
func (in *input) moveTo(state *index.State, keys []string) (changed []dependency, everything bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	before := cmp.Or(in.state, emptyState)
	in.state = state
	for _, key := range keys {
		id := source.IDOfKey(in.Prefix, key)
		changed = append(changed, dependency{source: in.source, namespace: id.Namespace, name: id.Name})
		for ix, tree := range in.indexes {
			more, faultChanged := tree.replace(ix, id.Namespace, before.Get(key), state.Get(key))
			changed = append(changed, more...)
			everything = everything || faultChanged
		}
	}
	return changed, everything
}
