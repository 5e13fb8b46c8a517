package shadow

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/index"
)

// bytesPerRead is charged for each sampled read, which may cost etcd a progress request.
const bytesPerRead = 8 << 10

// compareReads works off the queue.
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

// enqueue never waits.
func (s *Shadow) enqueue(t *tally, compare func(context.Context)) {
	select {
	case s.reads <- compare:
	default:
		t.skip()
	}
}

// stateAt waits for a revision. It returns nil if the epoch of before does not get there in time, or no longer has it.
func (s *Shadow) stateAt(ctx context.Context, before *cache.Snapshot, revision int64) *index.State {
	snapshot, err := s.cache.Snapshot(ctx, request.Age{Revision: revision}, cache.ReadTimeout)
	if err != nil || !snapshot.Live() || snapshot.Epoch() != before.Epoch() {
		return nil
	}
	return snapshot.StateAt(revision)
}

// Get is upstream's.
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
	// before is the cache from before the get began. So a consistent get has read that revision, or a later one.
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
	s.enqueue(&s.gets, func(ctx context.Context) {
		if get.theirs.revision == 0 {
			s.compareAbsence(ctx, &get)
		} else {
			s.compareGet(ctx, &get)
		}
	})
}

// compareGet looks at a revision at which upstream's version is known to have been current.
func (s *Shadow) compareGet(ctx context.Context, get *getSample) {
	revision := get.theirs.revision
	if get.consistent {
		revision = max(revision, get.before.Revision)
	}
	entry := get.before.State.Get(get.key)
	if entry == nil || entry.Revision != get.theirs.revision {
		state := s.stateAt(ctx, get.before, revision)
		if state == nil {
			s.gets.skip()
			return
		}
		entry = state.Get(get.key)
	}
	switch {
	case entry == nil:
		s.record(&s.gets, &report.Difference{Key: get.key, Revision: revision, What: missing})
	case entry.Fault != nil:
		s.gets.skip()
	case !get.theirs.is(entry):
		s.record(&s.gets, &report.Difference{Key: get.key, Revision: revision, What: otherVersion})
	default:
		s.record(&s.gets, s.compareContent(&get.theirs, entry, 0))
	}
}

// compareAbsence has no revision to go by. The cache is wrong if it holds one version from before a consistent get until after it.
func (s *Shadow) compareAbsence(ctx context.Context, get *getSample) {
	held := get.before.State.Get(get.key)
	if held == nil {
		s.record(&s.gets, nil)
		return
	}
	if !get.consistent {
		s.gets.skip()
		return
	}
	after, err := s.cache.Snapshot(ctx, request.Age{Latest: true}, cache.ReadTimeout)
	switch {
	case err != nil:
		s.gets.skip()
	case after.State.Get(get.key) == held:
		s.record(&s.gets, &report.Difference{Key: get.key, Revision: after.Revision, What: extra})
	default:
		s.record(&s.gets, nil)
	}
}
