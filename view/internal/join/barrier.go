package join

import (
	"context"
	"errors"

	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/serve"
)

// barrier is the content of a scope at some time after a read began. Once the engine has applied that much, it has
// every write to the scope from before the read.
type barrier struct {
	scope
	// held has no State if the source's cache has reached its Revision. It has no Revision if it comes from a GET.
	held serve.Point
}

// readBarrier makes one consistent read of a scope.
func readBarrier(ctx context.Context, s scope) (barrier, error) {
	b, before := barrier{scope: s}, s.in.cache().Current()
	snapshot, err := s.in.cache().Snapshot(ctx, cache.Freshness{Latest: true})
	switch {
	case err == nil:
		b.held.Revision = snapshot.Revision
		if snapshot.Revision > s.in.cache().Current().Revision {
			b.held.State = snapshot.State // A comparison has proved it fresh, and the feed may never report that revision.
		}
	case !errors.Is(err, cache.ErrNoProgress):
	case s.in.ByMetadata != nil && !s.Recursive:
		b.held, err = s.in.ByMetadata.Get(ctx, s.Key)
	default:
		all := request.List{Range: s.Range, Age: request.Age{Latest: true}, From: s.Key}
		b.held, err = s.in.Server.ReadSource(ctx, serve.ListRequest{List: all, Predicate: apistorage.Everything})
	}
	if err == nil && b.contradicts(before) {
		// This read has the cache rebuilt if the source has gone back.
		_, _ = s.in.cache().Origin.Revision(ctx)
		err = cache.ErrLagging
	}
	return b, s.in.Server.ClientError(err)
}

// contradicts reports whether the source has lost something that the cache had before the read, as after a restore.
func (b barrier) contradicts(before *cache.Snapshot) bool {
	switch {
	case b.held.State == nil || !before.Filled():
		return false
	case b.held.Revision > 0:
		return b.held.Revision < before.Revision
	}
	read, cached := b.held.State.Get(b.Key), before.State.Get(b.Key)
	return read != nil && read.Revision <= before.Revision && (cached == nil || cached.Revision != read.Revision)
}

// passedBy reports whether a state at a revision is at least as new as the barrier, within the barrier's scope. A
// cache without progress reports may never reach the barrier's revision, so the entries are compared too.
func (b barrier) passedBy(state *index.State, revision int64) bool {
	if b.held.Revision > 0 && revision >= b.held.Revision {
		return true
	}
	if b.held.State == nil {
		return false
	}
	for entry := range b.held.State.All(b.Range, "") {
		if entry.Revision > revision {
			return false
		}
	}
	for entry := range state.All(b.Range, "") {
		if b.held.State.Get(entry.Key) == nil {
			return false // Its deletion is yet to come.
		}
	}
	return true
}
