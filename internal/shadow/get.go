package shadow

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/index"
)

// bytesPerRead is charged for each sampled read, which may cost etcd a progress request.
const bytesPerRead = 8 << 10

// compareReads runs the queued comparisons of gets and lists.
func (s *Shadow) compareReads(ctx context.Context) {
	for {
		select {
		case compare := <-s.reads:
			compare(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// enqueue never waits. If the queue is full, it counts the comparison as skipped.
func (s *Shadow) enqueue(t *tally, compare func(context.Context)) {
	select {
	case s.reads <- compare:
	default:
		t.skip(1)
	}
}

// stateAt waits for the state at a revision. It returns nil if the cache does not get there in time,
// has been rebuilt since before, or no longer has the revision.
func (s *Shadow) stateAt(ctx context.Context, before *cache.Snapshot, revision int64) *index.State {
	snapshot, err := s.cache.Snapshot(ctx, cache.Freshness{Revision: revision})
	if err != nil || !snapshot.Live() || snapshot.Epoch() != before.Epoch() {
		return nil
	}
	return snapshot.StateAt(revision)
}

// Get returns upstream's answer, and may queue a comparison with the cache.
func (s *Shadow) Get(ctx context.Context, key string, opts apistorage.GetOptions, out runtime.Object) error {
	before := s.cache.Current()
	err := s.Interface.Get(ctx, key, opts, out)
	if (err == nil || apistorage.IsNotFound(err)) && before.Live() && s.cache.Root.Contains(key) {
		s.sampleGet(getSample{key: key, consistent: opts.ResourceVersion == "", before: before}, out, err == nil)
	}
	return err
}

// getSample is a get that upstream has answered.
type getSample struct {
	key        string
	consistent bool
	// before is a snapshot from before the get began. So a consistent get has read that revision, or a later one.
	before *cache.Snapshot
	theirs version
}

func (s *Shadow) sampleGet(get getSample, out runtime.Object, answered bool) {
	defer s.running.Recover()
	if !s.gets.afford(bytesPerRead + get.before.State.Get(get.key).Bytes()) {
		return
	}
	if answered {
		get.theirs = versionOf(out)
		get.theirs.content = out.DeepCopyObject()
	}
	s.enqueue(&s.gets, func(ctx context.Context) { s.compareGet(ctx, &s.gets, &get) })
}

// compareGet counts the outcome, and reports false if the comparison could not be made.
func (s *Shadow) compareGet(ctx context.Context, t *tally, get *getSample) bool {
	compare := s.compareObject
	if get.theirs.revision == 0 {
		compare = s.compareAbsence
	}
	found, compared := compare(ctx, get)
	if compared {
		s.record(t, found)
	} else {
		t.skip(1)
	}
	return compared
}

// compareObject compares at a revision at which upstream's version is known to have been current.
func (s *Shadow) compareObject(ctx context.Context, get *getSample) (_ *report.Difference, compared bool) {
	revision := get.theirs.revision
	if get.consistent {
		revision = max(revision, get.before.Revision)
	}
	entry := get.before.State.Get(get.key)
	if entry == nil || entry.Revision != get.theirs.revision {
		state := s.stateAt(ctx, get.before, revision)
		if state == nil {
			return nil, false
		}
		entry = state.Get(get.key)
	}
	switch {
	case entry == nil:
		return &report.Difference{Key: get.key, Revision: revision, What: missing}, true
	case entry.Fault != nil:
		return nil, false
	case !get.theirs.is(entry):
		return &report.Difference{Key: get.key, Revision: revision, What: otherVersion}, true
	}
	return s.compareContent(&get.theirs, entry, 0), true
}

// compareAbsence checks a "not found", which has no revision. The cache is wrong if it
// holds the same version of the object from before a consistent get until after it.
func (s *Shadow) compareAbsence(ctx context.Context, get *getSample) (_ *report.Difference, compared bool) {
	held := get.before.State.Get(get.key)
	if held == nil {
		return nil, true
	}
	if !get.consistent {
		return nil, false
	}
	after, err := s.cache.Snapshot(ctx, cache.Freshness{Latest: true})
	if err == nil && after.State.Get(get.key) == held {
		return &report.Difference{Key: get.key, Revision: after.Revision, What: extra}, true
	}
	return nil, err == nil
}
