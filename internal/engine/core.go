package engine

import (
	"time"

	"github.com/freshet-io/freshet/internal/engine/eventlog"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/internal/engine/memory"
	"github.com/freshet-io/freshet/storage"
)

// core applies revisions. It does no I/O, reads no clock and has one owner.
//
// Invariant: state is the source's content at revision, and the log ends there.
type core struct {
	tree     *index.Builder
	log      *eventlog.Log
	state    *index.State
	revision int64

	resource *resource
	// filledAt is the revision of the snapshot that the core started from.
	filledAt int64
	// healings counts the entries that have been healed. The log does not show those.
	healings int
}

func newCore(tree *index.Builder, revision int64, history *memory.History, r *resource) *core {
	state := tree.Freeze()
	log := eventlog.New(state, revision, history)
	return &core{tree: tree, log: log, state: state, revision: revision, filledAt: revision, resource: r}
}

// apply takes the feed's next revision. After an error, the core is of no use.
func (c *core) apply(revision storage.Revision, now time.Time) error {
	switch {
	case len(revision.Changes) == 0:
		// A server that lags reports less than the cache has, and that is no fault.
		c.revision = max(c.revision, revision.Number)
		c.log.Advance(c.revision)
		return nil
	case revision.Number <= c.filledAt:
		return nil // The feed was opened before the snapshot was read.
	case revision.Number <= c.revision:
		return diverged(causeOrder, "revision %d came after a later one had been announced", revision.Number)
	}

	changes := make([]eventlog.Change, 0, len(revision.Changes))
	for _, change := range revision.Changes {
		logged := eventlog.Change{Key: change.Key}
		if change.Item != nil {
			logged.New = c.resource.entry(*change.Item)
		}
		logged.Old = c.tree.Set(change.Key, logged.New)
		c.resource.retire(logged.Old)
		existed := logged.Old != nil
		if existed == change.Created && !c.resource.upserts {
			return diverged(causeMismatch, "an event for %s shows that an earlier one was missed", change.Key)
		}
		if existed || logged.New != nil {
			changes = append(changes, logged)
		}
	}
	if len(changes) == 0 {
		return c.apply(storage.Revision{Number: revision.Number}, now)
	}
	record := eventlog.NewRecord(revision.Number, changes)
	record.Received = revision.Received
	record.Applied = now
	c.state = c.tree.Freeze()
	c.revision = revision.Number
	c.log.Append(record, c.state)
	return nil
}

// heal replaces bad entries by what a retry has read, unless they have been
// overwritten since. The log keeps the bad ones: readers look for the healed in the state.
func (c *core) heal(items []storage.Item) {
	for _, item := range items {
		bad := c.tree.Get(item.Key)
		if bad != nil && bad.Stamp == item.Stamp {
			c.tree.Set(item.Key, c.resource.entry(item))
			c.healings++
		}
	}
	c.amend()
}

// adopt brings an index up to date, and adds it. It was built at a revision, and
// after so many healings. If the log cannot tell what has changed since, a later
// read will ask again.
func (c *core) adopt(x *index.Index, revision int64, healings int) {
	records, complete := c.log.Since(revision)
	if !complete || healings != c.healings {
		return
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

// close gives back all that the core has taken from the memory bound.
func (c *core) close() {
	c.log.Close()
	c.resource.pool.Clear(c.tree.Values)
}

// amend makes a new state for the same revision.
func (c *core) amend() {
	c.state = c.tree.Freeze()
	c.log.Amend(c.state)
}
