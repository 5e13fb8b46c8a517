package serve

// This file is for those who follow a cache, and must know that they have every write up to now.

import (
	"context"
	"errors"

	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
)

// Barrier is what a range of the source held at one time.
type Barrier struct {
	scope storage.Range
	// content has no state if the cache has reached the revision, and no revision after a GET.
	content
}

// Barrier costs the source what a consistent read of the range does.
func (s *Server) Barrier(ctx context.Context, r storage.Range) (Barrier, error) {
	b := Barrier{scope: r}
	latest := request.Age{Latest: true}
	before := s.cache.Current()
	snapshot, err := s.cache.Snapshot(ctx, latest, cache.ReadTimeout)
	switch {
	case err == nil:
		b.revision = snapshot.Revision
		if b.revision > s.cache.Current().Revision {
			b.state = snapshot.State // It was verified, and the feed may never report that revision.
		}
	case !errors.Is(err, cache.ErrNoProgress):
	case s.config.Metadata != nil && !r.Recursive:
		b.content, err = s.sourceReads.Do(ctx, SourceQuery{Range: r, Get: true})
	default:
		b.content, err = s.readThrough(ctx, listRequest{List: request.List{Range: r, Age: latest, From: r.Key}, pred: apistorage.Everything})
	}
	if err == nil && b.contradicts(before) {
		// This has the cache rebuilt if the source has gone back.
		_, _ = s.cache.SourceRevision(ctx, cache.ReadTimeout)
		err = cache.ErrLagging
	}
	if cache.Unavailable(err) {
		err = s.tooManyRequests(err)
	}
	return b, err
}

// contradicts reports whether the source has lost something that the cache had before the read, as after a restore.
func (b Barrier) contradicts(before *cache.Snapshot) bool {
	switch {
	case b.state == nil || !before.Filled():
		return false
	case b.revision > 0:
		return b.revision < before.Revision
	}
	read, cached := b.state.Get(b.scope.Key), before.State.Get(b.scope.Key)
	return read != nil && read.Revision <= before.Revision && (cached == nil || cached.Revision != read.Revision)
}

// PassedBy reports whether the cache's state at a revision is no older than the barrier, within its range.
// Without progress reports, a cache may never reach the barrier's revision, and its entries must tell.
func (b Barrier) PassedBy(state *index.State, revision int64) bool {
	if b.revision > 0 && revision >= b.revision {
		return true
	}
	if b.state == nil {
		return false
	}
	for entry := range b.state.All(b.scope, "") {
		if entry.Revision > revision {
			return false
		}
	}
	for entry := range state.All(b.scope, "") {
		if b.state.Get(entry.Key) == nil {
			return false // Its deletion is yet to come.
		}
	}
	return true
}
