package shadow

// This file compares the whole contents, without waiting for a client.
//
// A pass takes the keys that either cache has, and compares each key's current object in turn.
// The two caches are rarely at the same revision, and upstream's cache can show half of a revision. So where
// their versions differ, a consistent get decides. Where they agree, etcd is not asked for the object.

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/cache"
)

const (
	// passBytesPerSecond is the budget of all passes of the process, in stored bytes.
	passBytesPerSecond = 1 << 20
	// bytesPerTurn is charged at once, because waking up costs more than comparing a small object.
	bytesPerTurn = 64 << 10
	// bytesPerListed is charged for each item of upstream's list.
	bytesPerListed = 256
	// bytesPerEtcdGet keeps the passes of a process to 16 gets from etcd a second.
	bytesPerEtcdGet = passBytesPerSecond / 16
	// passEvery is the least pause between two passes, while the last pass still holds.
	passEvery = time.Minute
)

var (
	passBudget = rate.NewLimiter(passBytesPerSecond, burstBytes)
	// passChecks spaces out the checks, after a gap, of whether a pass is due.
	passChecks = group.Backoff{First: 100 * time.Millisecond, Last: 10 * time.Second, ResetAfter: passEvery}
)

// pass is one comparison of the whole contents. It has one goroutine.
type pass struct {
	*Shadow
	coverage
	// keys are yet to be compared.
	keys []string
	// unpaid is the bytes that have not been charged to the budget yet.
	unpaid int64
}

func (s *Shadow) followContents(ctx context.Context) {
	var current *pass
	passChecks.Repeat(ctx, func() (done bool) {
		s.proof.awaitGap(ctx)
		snapshot := s.cache.Current()
		if !snapshot.Live() || s.ReadinessCheck() != nil {
			return false
		}
		if current == nil || current.epoch != snapshot.Epoch() {
			current = s.startPassIfDue(ctx)
		}
		if current != nil && current.run(ctx) {
			current = nil
		}
		return false
	})
}

// startPassIfDue returns nil if no pass is due, or if either cache is not ready for a pass.
func (s *Shadow) startPassIfDue(ctx context.Context) *pass {
	if s.proof.covers(s.cache.Current()) && time.Since(s.proof.passed.Load().ended) < passEvery {
		return nil
	}
	gaps, began := s.proof.gaps.Load(), time.Now()
	snapshot := s.fresh(ctx)
	if snapshot == nil {
		return nil
	}
	last := s.proof.lastPass(snapshot)
	p := &pass{Shadow: s, coverage: coverage{began: began, epoch: snapshot.Epoch(), revision: snapshot.Revision, objects: snapshot.State.Len(), gaps: gaps}}
	var comparedUpTo int64
	if last != nil {
		comparedUpTo = last.revision
	}
	if err := p.findKeys(ctx, snapshot, comparedUpTo); err != nil {
		s.contents.skip(1)
		return nil
	}
	return p
}

// findKeys finds the keys to compare. It leaves out each object that both caches have in a version that an earlier pass has compared.
func (p *pass) findKeys(ctx context.Context, ours *cache.Snapshot, comparedUpTo int64) error {
	theirs := p.resource.NewList()
	anyRevision := apistorage.ListOptions{ResourceVersion: "0", Recursive: true, Predicate: apistorage.Everything}
	if err := p.Interface.GetList(ctx, p.cache.ResourcePrefix, anyRevision, theirs); err != nil {
		return err
	}
	listed := sets.New[string]()
	err := meta.EachListItem(theirs, func(item runtime.Object) error {
		key, err := p.resource.Key(item)
		listed.Insert(key)
		entry, their := ours.State.Get(key), versionOf(item)
		if entry == nil || entry.Revision > comparedUpTo || !their.is(entry) {
			p.keys = append(p.keys, key)
		}
		return err
	})
	for entry := range ours.State.All(p.cache.Root, "") {
		if !listed.Has(entry.Key) {
			p.keys = append(p.keys, entry.Key)
		}
	}
	p.unpaid = int64(listed.Len()) * bytesPerListed
	return err
}

// run reports whether the pass has ended. If not, the keys that could not be compared are left for another run.
func (p *pass) run(ctx context.Context) bool {
	p.proof.pending.Store(int64(len(p.keys)))
	p.keys = slices.DeleteFunc(p.keys, func(key string) bool {
		if !p.pay(ctx, bytesPerTurn) || !p.compareKey(ctx, key) {
			return false
		}
		p.proof.pending.Add(-1)
		return true
	})
	if !p.pay(ctx, 1) || len(p.keys) > 0 {
		return false
	}
	whole := p.coverage
	whole.ended = time.Now()
	p.proof.passed.Store(&whole)
	return true
}

// pay waits for the budget until fewer than below bytes are unpaid. It reports false if the shadow has ended.
func (p *pass) pay(ctx context.Context, below int64) bool {
	for p.unpaid >= below {
		part := min(p.unpaid, burstBytes)
		if passBudget.WaitN(ctx, int(part)) != nil {
			return false
		}
		p.unpaid -= part
	}
	return ctx.Err() == nil
}

// compareKey reports false if the comparison could not be made.
func (p *pass) compareKey(ctx context.Context, key string) bool {
	get := getSample{key: key, before: p.cache.Current()}
	if !get.before.Live() || get.before.Epoch() != p.epoch {
		return false
	}
	entry := get.before.State.Get(key)
	p.unpaid += bytesPerEvent + entry.Bytes()
	if entry != nil && entry.Fault != nil {
		return false
	}
	err := p.read(ctx, &get)
	agree := entry == nil && get.theirs.revision == 0 || entry != nil && get.theirs.is(entry)
	if err == nil && !agree {
		get.consistent = true
		p.unpaid += bytesPerEtcdGet
		err = p.read(ctx, &get)
	}
	if err != nil {
		p.contents.skip(1)
		return false
	}
	return p.compareGet(ctx, &p.contents, &get)
}

// read gets the key from upstream, and stores the answer in get.theirs.
func (p *pass) read(ctx context.Context, get *getSample) error {
	ctx, cancel := context.WithTimeout(ctx, cache.ReadTimeout)
	defer cancel()
	opts := apistorage.GetOptions{ResourceVersion: "0", IgnoreNotFound: true}
	if get.consistent {
		opts.ResourceVersion = ""
	}
	out := p.resource.New()
	err := p.Interface.Get(ctx, get.key, opts, out)
	get.theirs = versionOf(out)
	get.theirs.content = out
	return err
}
