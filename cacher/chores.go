package cacher

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/storage"
)

const (
	// checkEvery, with its jitter, is under the usual compaction interval. A
	// check reads at the current revision, which keeps a quiet cache ahead.
	checkEvery   = 4 * time.Minute
	choreTimeout = time.Minute
	// healFailures ends a round of retries: a webhook that is down fails them all.
	healFailures = 8
	lastHeal     = 5 * time.Second
	// healRound is how long retries go on before their results are published.
	healRound = 5 * time.Second

	maxIndexes = 8
	// An index goes after indexLifetime without use, or after indexGrace if its
	// place is wanted.
	indexLifetime = 10 * time.Minute
	indexGrace    = time.Minute
)

// chores does the slow work of an era, off the writer's path, one job at a
// time. So no entry is healed while an index is being built without it.
type chores struct {
	*Cacher
	era   *era
	edits chan<- edit

	nextCheck time.Time
	compacted int64 // as of the last check
	stillAt   *view // the view at the last tick

	nextHeal  time.Time
	healPause time.Duration
	healFrom  string // so that faults which stay do not hide those which pass
}

// edit is a change that the writer makes for the chores.
type edit struct {
	apply     func(*core)
	published chan struct{}
}

func (c *chores) run() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	c.nextCheck, c.compacted = time.Now().Add(wait.Jitter(c.config.checkEvery, 0.2)), c.backend.CompactRevision()
	for {
		select {
		case <-c.era.ctx.Done():
			return
		case attribute := <-c.wanted:
			c.buildIndex(attribute)
		case now := <-ticker.C:
			ctx, cancel := context.WithTimeout(c.era.ctx, choreTimeout)
			c.heal(ctx, now)
			c.check(ctx, now)
			c.checkCompaction(ctx)
			c.dropIndex(now.Add(-c.config.indexLifetime))
			cancel()
		}
	}
}

func (c *chores) edit(apply func(*core)) {
	e := edit{apply, make(chan struct{})}
	select {
	case c.edits <- e:
		<-e.published
	case <-c.era.ctx.Done():
	}
}

// check compares keys and revisions with the backend's.
func (c *chores) check(ctx context.Context, now time.Time) {
	if !c.gates.PeriodicCheck || !c.view.Load().live() || now.Before(c.nextCheck) {
		return
	}
	c.nextCheck = now.Add(wait.Jitter(c.config.checkEvery, 0.2))
	v, err := c.await(ctx, request.Age{Latest: true})
	if err != nil {
		v = c.view.Load()
	}
	// A compaction only prevents this check: the feed is unbroken.
	if d := asDivergence(c.compare(ctx, v.state, v.revision, false)); d != nil && d.cause != causeCompacted {
		c.era.end(d)
	}
}

// checkCompaction compares them after each compaction too, because old etcd can
// lose a deletion to one. It leaves the cache where it is.
func (c *chores) checkCompaction(ctx context.Context) {
	v, compacted := c.view.Load(), c.backend.CompactRevision()
	still := v == c.stillAt
	if c.stillAt = v; compacted == c.compacted || !v.live() {
		return
	}
	// A quiet cache may never reach the compaction. Where progress cannot tell
	// that from a lost deletion, its content must be what etcd had then.
	behind := v.revision < compacted
	if status, _ := c.config.Features.RequestWatchProgress(); behind && (!still || status.State != feature.Unsupported) {
		return
	}
	d := asDivergence(c.compare(ctx, v.state, max(v.revision, compacted), false))
	if behind && c.view.Load() != v {
		return // it was only late
	}
	if c.compacted = compacted; d != nil && d.cause != causeCompacted {
		c.era.end(d)
	}
}

// heal reads bad entries again.
func (c *chores) heal(ctx context.Context, now time.Time) {
	state := c.view.Load().state
	if state.BadLen() == 0 {
		c.healPause = 0
	}
	if state.BadLen() == 0 || now.Before(c.nextHeal) {
		return
	}
	var healed []storage.Item
	failures, from, began := 0, c.healFrom, time.Now()
	c.healFrom = ""
	for bad := range state.Bad(c.root, from) {
		if bad.Fault.Retry == nil {
			continue
		}
		if failures == healFailures || ctx.Err() != nil || time.Since(began) > healRound {
			c.healFrom = bad.Key
			break
		}
		item := bad.Fault.Retry(ctx)
		if item.Err == nil {
			healed, failures = append(healed, item), 0
			continue
		}
		if errors.Is(item.Err, storage.ErrWithdrawn) {
			c.era.end(&divergence{causeMismatch, item.Err.Error()})
			return
		}
		if failures++; failures == 1 && c.healPause == 0 {
			klog.ErrorS(item.Err, "A stored object cannot be read", "resource", c.config.GroupResource, "badObjects", state.BadLen())
		}
	}
	if c.healPause = min(max(2*c.healPause, tick/2), lastHeal); len(healed) > 0 {
		c.healPause = tick / 2
		c.edit(func(core *core) { core.heal(healed) })
	}
	c.nextHeal = now.Add(c.healPause)
}

// wantIndexes passes a reader's wishes on to the chores, without blocking.
func (c *Cacher) wantIndexes(attributes []index.Attribute) {
	for _, attribute := range attributes {
		select {
		case c.wanted <- attribute:
		default:
		}
	}
}

func (c *chores) buildIndex(attribute index.Attribute) {
	v, now := c.view.Load(), time.Now()
	if v.state.Index(attribute) != nil || len(v.state.Indexes()) == maxIndexes && !c.dropIndex(now.Add(-indexGrace)) {
		return
	}
	built := index.Build(v.state, attribute, now)
	c.edit(func(core *core) { core.adopt(built, v.revision) })
}

// dropIndex drops the index that has gone unused the longest, if that is since before a time.
func (c *chores) dropIndex(unusedSince time.Time) bool {
	indexes := c.view.Load().state.Indexes()
	if len(indexes) == 0 {
		return false
	}
	oldest := slices.MinFunc(indexes, func(a, b *index.Index) int { return a.LastUsed().Compare(b.LastUsed()) })
	if !oldest.LastUsed().Before(unusedSince) {
		return false
	}
	c.edit(func(core *core) { core.drop(oldest.Attribute) })
	return true
}
