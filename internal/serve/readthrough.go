package serve

// This file answers the reads that the cache cannot, from the source.

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
)

const (
	// sourceTimeout bounds one read of the source.
	sourceTimeout = time.Minute
	// maxPartLength bounds the growth of the parts in which a page is searched for.
	maxPartLength = 10_000
)

func (s *Server) listThrough(ctx context.Context, req listRequest, list runtime.Object) error {
	read, err := s.readThrough(ctx, req)
	switch {
	case errors.Is(err, storage.ErrCompacted):
		return req.Expired()
	case cache.Unavailable(err):
		return s.tooManyRequests(err)
	case err != nil:
		return err
	}
	return s.fillList(ctx, read, req, uncached, list)
}

// readThrough returns at least what a list needs: all that it selects, or one match more than its limit.
func (s *Server) readThrough(ctx context.Context, req listRequest) (content, error) {
	// The source's revision may show that the cache has everything. For one key, reading the key is as cheap.
	if s.config.Metadata != nil && req.Latest && req.Recursive && !s.sourceBusy.Load() {
		current, err := s.cache.SourceRevision(ctx, cache.ReadTimeout)
		if snapshot := s.cache.Current(); err != nil || snapshot.Live() && snapshot.Revision >= current {
			return content{state: snapshot.State, revision: snapshot.Revision}, err
		}
	}
	read, err := s.search(ctx, req)
	if errors.Is(err, storage.ErrFutureRevision) || err == nil && read.revision < req.Revision {
		return content{}, request.TooLarge(req.Revision, max(read.revision, s.cache.Current().Revision))
	}
	if err == nil && req.Latest {
		stoodStill := s.lastRevision.Swap(read.revision) == read.revision
		s.sourceBusy.Store(!stoodStill || s.cache.Current().Revision < read.revision)
	}
	return read, err
}

// search reads one part of a range after another, until it has enough.
func (s *Server) search(ctx context.Context, req listRequest) (content, error) {
	query := s.firstQuery(req)
	part, err := s.sourceReads.Do(ctx, query)
	if err != nil || part.rest == "" {
		return part, err
	}
	all := index.NewBuilder()
	var found int64
	for {
		for entry := range part.state.All(req.Range, req.From) {
			all.Set(entry.Key, entry)
			if matches, _ := req.selector.Matches(req.selector.Shown(entry)); matches { // The list itself meets any error.
				found++
			}
		}
		if part.rest == "" || req.pred.Limit > 0 && found > req.pred.Limit {
			return content{all.Freeze(), part.revision, part.rest}, nil
		}
		query.Revision, query.Continue = part.revision, part.rest
		query.Limit = max(query.Limit, min(4*query.Limit, maxPartLength))
		if part, err = s.sourceReads.Do(ctx, query); err != nil {
			return content{}, err
		}
	}
}

// firstQuery is narrow only for a MetadataSource. Any other source reads the whole range, which more readers can share.
func (s *Server) firstQuery(req listRequest) SourceQuery {
	query := SourceQuery{Range: req.Range}
	if req.Exact {
		query.Revision = req.Revision
	}
	if s.config.Metadata == nil || !req.Recursive {
		return query
	}
	query.From = req.From
	query.Name, _ = req.pred.MatchesSingle()
	query.Labels, _ = req.selector.Texts()
	if req.pred.Limit > 0 {
		query.Limit = max(req.pred.Limit, req.pred.Limit+1) // The sum may overflow.
	}
	return query
}

// fetch makes one read of the source.
func (s *Server) fetch(ctx context.Context, query SourceQuery) (content, error) {
	if s.config.Metadata != nil {
		return s.fetchByMetadata(ctx, query)
	}
	tree, revision, err := s.cache.ReadSource(ctx, query.Range, query.Revision, s.cache.TransientEntry)
	return content{state: tree.Freeze(), revision: revision}, err
}
