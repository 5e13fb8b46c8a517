package cacher

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/internal/engine/eventlog"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/internal/engine/intern"
	"github.com/freshet-io/freshet/storage"
)

// core applies revisions. It does no I/O, reads no clock and has one owner.
//
// Invariant: state is the backend's content at revision, and the log ends there.
type core struct {
	tree     *index.Builder
	log      *eventlog.Log
	state    *index.State
	revision int64

	entry    func(storage.Item) *index.Entry
	filledAt int64
}

func newCore(tree *index.Builder, revision, historyBytes int64, entry func(storage.Item) *index.Entry) *core {
	state := tree.Freeze()
	return &core{tree: tree, log: eventlog.New(state, revision, historyBytes), state: state, revision: revision, filledAt: revision, entry: entry}
}

// apply takes the feed's next revision. After an error, the core is of no use.
func (c *core) apply(revision storage.Revision, now time.Time) error {
	switch {
	case len(revision.Changes) == 0:
		// A member that lags reports less than the cache has, and that is no fault.
		c.revision = max(c.revision, revision.Number)
		c.log.Advance(c.revision)
		return nil
	case revision.Number <= c.filledAt:
		return nil // the feed was opened before the snapshot was read
	case revision.Number <= c.revision:
		return &divergence{causeOrder, fmt.Sprintf("revision %d came after a later one had been announced", revision.Number)}
	}

	record := &eventlog.Record{
		Revision: revision.Number, Changes: make([]eventlog.Change, len(revision.Changes)),
		Received: revision.Received, Applied: now,
	}
	for i, change := range revision.Changes {
		logged := &record.Changes[i]
		if logged.Key = change.Key; change.Item != nil {
			share(*change.Item, c.tree.Near(change.Key))
			logged.New = c.entry(*change.Item)
		}
		logged.Old = c.tree.Set(change.Key, logged.New)
		if existed := logged.Old != nil; existed == change.Created {
			return &divergence{causeMismatch, fmt.Sprintf("an event for %s shows that an earlier one was missed", change.Key)}
		}
	}
	c.state, c.revision = c.tree.Freeze(), revision.Number
	c.log.Append(record, c.state)
	return nil
}

// share saves memory by rewriting an item's object, where that is allowed.
func share(item storage.Item, like runtime.Object) {
	if !item.Shared {
		intern.Share(item.Object, item.Size, like)
	}
}

// heal replaces bad entries by what a retry has read, unless they have been
// overwritten since.
func (c *core) heal(items []storage.Item) {
	healed := map[*index.Entry]*index.Entry{}
	for _, item := range items {
		if bad := c.tree.Get(item.Key); bad != nil && bad.Stamp == item.Stamp {
			healed[bad] = c.entry(item)
			c.tree.Set(item.Key, healed[bad])
		}
	}
	if len(healed) > 0 {
		c.log.Heal(healed)
		c.amend()
	}
}

// adopt brings an index that was built at a revision up to date, and adds it.
func (c *core) adopt(x *index.Index, builtAt int64) {
	records, complete := c.log.Since(builtAt)
	if !complete {
		return // a later read will ask again
	}
	for _, record := range records {
		for i := range record.Changes {
			x.Replace(record.Changes[i].Old, record.Changes[i].New)
		}
	}
	c.tree.Add(x)
	c.amend()
}

func (c *core) drop(a index.Attribute) {
	c.tree.Drop(a)
	c.amend()
}

func (c *core) amend() {
	c.state = c.tree.Freeze()
	c.log.Amend(c.state)
}
