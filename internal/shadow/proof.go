package shadow

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/cache"
)

// sightEvery bounds how often reports make the shadow ask etcd for its revision.
const sightEvery = 10 * time.Second

// proof records how much of the resource has been compared. It is safe for concurrent use.
//
// A pass compares every object once. From then on, the comparison of the events keeps that result
// current, until there is a gap: a change whose fields were not compared. A gap calls for another pass.
//
// Invariant: each of the cache's first settled changes has been compared as an event, or has been noted as a gap.
// So the writer notes a gap before it raises settled, and a reader loads settled before gaps.
//
// Invariant: passed is a whole pass, and each difference that it found was stored before it.
type proof struct {
	// Only followEvents writes these. followContents and the reports read them.
	gaps    atomic.Int64
	settled atomic.Int64
	// gapped wakes followContents after a gap.
	gapped chan struct{}

	// Only followContents writes these, and the reports read them. pending counts the keys that the current pass has left.
	passed  atomic.Pointer[coverage]
	pending atomic.Int64

	// The reports write and read these. sighted is their last look at etcd, and sightings limits the rate of those looks.
	sighted   atomic.Pointer[sighting]
	sightings rate.Sometimes
	// asOf is the time of the last sighting whose changes have all been compared.
	asOf atomic.Pointer[time.Time]
}

// coverage describes a pass, which covers each object that the cache had at its start.
type coverage struct {
	began    time.Time
	epoch    int
	revision int64
	objects  int
	// gaps is proof.gaps at the start.
	gaps int64
	// ended is zero until each object has been compared.
	ended time.Time
}

// sighting says that the cache had every write from before time, once it had applied this number of changes.
type sighting struct {
	time    time.Time
	changes int64
}

func newProof() *proof {
	return &proof{gapped: make(chan struct{}, 1), sightings: rate.Sometimes{Interval: sightEvery}}
}

func (p *proof) noteGap() {
	p.gaps.Add(1)
	group.Notify(p.gapped)
}

// awaitGap waits for a gap that no pass has covered. The time before the events are followed is the first gap, and each rebuild is another.
func (p *proof) awaitGap(ctx context.Context) {
	for ctx.Err() == nil && p.gaps.Load() == cmp.Or(p.passed.Load(), &coverage{}).gaps {
		select {
		case <-p.gapped:
		case <-ctx.Done():
		}
	}
}

// lastPass returns the last whole pass of a snapshot's epoch, or nil.
func (p *proof) lastPass(snapshot *cache.Snapshot) *coverage {
	if last := p.passed.Load(); last != nil && snapshot.Filled() && last.epoch == snapshot.Epoch() {
		return last
	}
	return nil
}

// covers reports whether the last pass still holds for a snapshot. A busy resource always has changes
// that have not been compared yet. They void the pass only if the resource has more than doubled.
func (p *proof) covers(snapshot *cache.Snapshot) bool {
	last := p.lastPass(snapshot)
	return last != nil && (p.caughtUp(last, snapshot.Changes) || snapshot.State.Len() <= 2*last.objects)
}

// caughtUp reports whether the events have been compared up to this number of changes, with no gap since a pass began.
func (p *proof) caughtUp(last *coverage, changes int64) bool {
	// The order of the two loads matters: see the type's first invariant.
	return p.settled.Load() >= changes && p.gaps.Load() == last.gaps
}

// currentAsOf returns a time before which each write has been compared, or has been overwritten.
func (p *proof) currentAsOf(snapshot *cache.Snapshot) time.Time {
	last := p.lastPass(snapshot)
	if last == nil {
		return time.Time{}
	}
	if seen := p.sighted.Load(); seen != nil && p.caughtUp(last, seen.changes) {
		p.asOf.Store(&seen.time)
	}
	if proved := p.asOf.Load(); proved != nil && proved.After(last.began) {
		return *proved
	}
	return last.began
}
