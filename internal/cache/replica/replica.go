// Package replica applies a source's revisions to a state and an event log.
// It does no I/O and reads no clock.
package replica

import (
	"errors"
	"fmt"
	"time"

	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/cache/eventlog"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/object"
	"github.com/freshet-io/freshet/internal/object/memory"
	"github.com/freshet-io/freshet/storage"
)

// These errors say that a replica no longer agrees with its source.
var (
	ErrOrder    = errors.New("the feed broke its order")
	ErrMismatch = errors.New("the cache and its source differ")
)

// Replica has one user at a time.
//
// Invariant: State is the source's content at Revision, and Log ends there.
type Replica struct {
	State    *index.State
	Revision int64
	// Changes counts the changes that have been appended to the log.
	Changes int64
	Log     *eventlog.Log

	tree    *index.Builder
	attrs   apistorage.AttrFunc
	objects *object.Pool
	// filledAt is the revision that the replica started from.
	filledAt int64
	// unindexed is nil, or has the changes since BeginIndex.
	unindexed []eventlog.Change
}

// New takes over the source's content at a revision. The caller must Close the replica.
func New(tree *index.Builder, revision int64, history *memory.History, attrs apistorage.AttrFunc, objects *object.Pool) *Replica {
	state := tree.Freeze()
	log := eventlog.New(state, revision, history)
	return &Replica{State: state, Revision: revision, Log: log, tree: tree, attrs: attrs, objects: objects, filledAt: revision}
}

// Apply takes the feed's next revision. After an error, the replica is of no use.
func (r *Replica) Apply(revision storage.Revision, now time.Time) error {
	switch {
	case len(revision.Changes) == 0:
		// A lagging etcd member may report an older revision than the replica's, which is no fault.
		r.Revision = max(r.Revision, revision.Number)
		r.Log.Advance(r.Revision)
		return nil
	case revision.Number <= r.filledAt:
		return nil // The feed was opened before the content was read.
	case revision.Number <= r.Revision:
		return fmt.Errorf("%w: revision %d came after a later one had been announced", ErrOrder, revision.Number)
	}

	changes := make([]eventlog.Change, 0, len(revision.Changes))
	for _, change := range revision.Changes {
		logged := r.set(change.Key, change.Item)
		existed := logged.Old != nil
		if existed == change.Created && !change.Upsert {
			return fmt.Errorf("%w: an event for %s shows that an earlier one was missed", ErrMismatch, change.Key)
		}
		if existed || logged.New != nil {
			changes = append(changes, logged)
		}
	}
	if len(changes) == 0 {
		return r.Apply(storage.Revision{Number: revision.Number}, now)
	}
	record := eventlog.NewRecord(revision.Number, changes)
	record.Received, record.Applied = revision.Received, now
	r.State, r.Revision = r.tree.Freeze(), revision.Number
	r.Changes += int64(len(changes))
	r.Log.Append(record, r.State)
	return nil
}

// set deletes the key if item is nil.
func (r *Replica) set(key string, item *storage.Item) eventlog.Change {
	change := eventlog.Change{Key: key}
	if item != nil {
		change.New = index.NewEntry(*item, r.attrs, r.objects)
	}
	change.Old = r.tree.Set(key, change.New)
	if change.Old != nil && change.New != nil {
		r.objects.Replace(&change.Old.Value, &change.New.Value)
	} else if change.Old != nil {
		r.objects.Retire(&change.Old.Value)
	}
	if r.unindexed != nil {
		r.unindexed = append(r.unindexed, change)
	}
	return change
}

// Heal replaces bad entries by what a retry has read, unless they have been overwritten since.
// The log keeps the bad entries, so the log's readers look up the healed entries in the state.
func (r *Replica) Heal(items []storage.Item) {
	for _, item := range items {
		if bad := r.tree.Get(item.Key); bad != nil && bad.Stamp == item.Stamp {
			r.set(item.Key, &item)
		}
	}
	r.amend()
}

// BeginIndex returns the state to build an index of. The replica then records every change until AddIndex.
func (r *Replica) BeginIndex() *index.State {
	r.unindexed = []eventlog.Change{}
	return r.State
}

// AddIndex brings the index up to date, however long it took to build.
func (r *Replica) AddIndex(built *index.Index) {
	for _, change := range r.unindexed {
		built.Replace(change.Old, change.New)
	}
	r.unindexed = nil
	r.tree.Add(built)
	r.amend()
}

// DropIndex removes the index on an attribute.
func (r *Replica) DropIndex(attribute index.Attribute) {
	r.tree.Drop(attribute)
	r.amend()
}

// Close gives back all that the replica has taken from the memory bound.
func (r *Replica) Close() {
	r.Log.Close()
	r.objects.Clear(r.tree.Values)
}

// amend makes a new state for the same revision.
func (r *Replica) amend() {
	r.State = r.tree.Freeze()
	r.Log.Amend(r.State)
}
