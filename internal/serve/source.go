package serve

// This file answers the reads that the cache cannot, from the source.

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/coalesce"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/storage"
)

// sourceTimeout bounds one read of the source.
const sourceTimeout = time.Minute

// SourceReader reads a state from the source, when the cache lacks that state or cannot prove it fresh.
type SourceReader interface {
	// Read returns a state with all that the list selects, or with one match more than its limit.
	Read(context.Context, ListRequest) (Point, error)
	// Capability tells whether watch-lists are served. They are refused if each watch-list would cost the source a full read.
	Capability() feature.Status
}

// ReadSource reads the source and not the cache. It fails with "too large resource version" if the source is behind the request.
func (s *Server) ReadSource(ctx context.Context, req ListRequest) (Point, error) {
	at, err := s.source.Read(ctx, req)
	if errors.Is(err, storage.ErrFutureRevision) || err == nil && at.Revision < req.Revision {
		return Point{}, request.TooLarge(req.Revision, max(at.Revision, s.cache.Current().Revision))
	}
	return at, err
}

func (s *Server) listFromSource(ctx context.Context, req ListRequest, list runtime.Object) error {
	at, err := s.ReadSource(ctx, req)
	switch {
	case errors.Is(err, storage.ErrCompacted):
		return req.Expired()
	case err != nil:
		return s.ClientError(err)
	}
	return s.fillList(ctx, at, req, list)
}

// rangeReader reads a request's whole range, so that requests with other selectors can share the read.
type rangeReader struct {
	cache *cache.Cache
	reads coalesce.Keyed[rangeAt, Point]
}

// rangeAt has a revision of zero for the current state.
type rangeAt struct {
	storage.Range
	revision int64
}

func newRangeReader(c *cache.Cache, running *group.Group) SourceReader {
	r := &rangeReader{cache: c}
	r.reads = coalesce.Keyed[rangeAt, Point]{Call: r.fetch, Running: running, Timeout: sourceTimeout}
	return r
}

func (r *rangeReader) Capability() feature.Status { return r.cache.Capability() }

func (r *rangeReader) Read(ctx context.Context, req ListRequest) (Point, error) {
	wanted := rangeAt{Range: req.Range}
	if req.Exact {
		wanted.revision = req.Revision
	}
	return r.reads.Do(ctx, wanted)
}

func (r *rangeReader) fetch(ctx context.Context, wanted rangeAt) (Point, error) {
	state, revision, err := r.cache.Origin.Read(ctx, wanted.Range, wanted.revision)
	return Point{State: state, Revision: revision}, err
}
