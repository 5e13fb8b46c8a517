package metadata

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/coalesce"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/serve"
	"github.com/freshet-io/freshet/storage"
)

const (
	// readTimeout bounds one read of the source.
	readTimeout = time.Minute
	// eventTimeout is how long a read waits for a change that the source has listed, before it fetches the objects.
	eventTimeout = time.Second
	// maxPageLength bounds the growth of the pages in which a list's matches are searched for.
	maxPageLength = 10_000
)

// Reader is a serve.SourceReader. It is safe for concurrent use.
type Reader struct {
	source Source
	cache  *cache.Cache
	reads  coalesce.Keyed[Query, cachedPage]
	// lastRevision is the revision of the last consistent read.
	lastRevision atomic.Int64
	// busy says that the source's revision is probably past the cache's, so that asking for it would be in vain.
	busy atomic.Bool
}

// cachedPage is a Page with entries in place of items.
type cachedPage struct {
	state    *index.State
	revision int64
	next     string
}

func (p cachedPage) point() serve.Point {
	return serve.Point{State: p.state, Revision: p.revision, Truncated: p.next != ""}
}

// NewReader takes a source and its cache.
func NewReader(source Source, c *cache.Cache, running *group.Group) *Reader {
	r := &Reader{source: source, cache: c}
	r.reads = coalesce.Keyed[Query, cachedPage]{Call: r.fetch, Running: running, Timeout: readTimeout}
	return r
}

// Capability implements serve.SourceReader.
func (r *Reader) Capability() feature.Status {
	return feature.Status{State: feature.Supported, Reason: "reads that the cache cannot prove fresh go to the source"}
}

// Get returns one key as the source has it now. The point has no revision.
func (r *Reader) Get(ctx context.Context, key string) (serve.Point, error) {
	page, err := r.reads.Do(ctx, Query{Range: storage.Range{Key: key}, Get: true})
	return page.point(), err
}

// Read implements serve.SourceReader.
func (r *Reader) Read(ctx context.Context, req serve.ListRequest) (serve.Point, error) {
	// The source's revision may show that the cache has everything. For one key, reading the key is as cheap.
	if req.Latest && req.Recursive && !r.busy.Load() {
		current, err := r.cache.Origin.Revision(ctx)
		if snapshot := r.cache.Current(); err != nil || snapshot.Live() && snapshot.Revision >= current {
			return serve.Point{State: snapshot.State, Revision: snapshot.Revision}, err
		}
	}
	found, err := r.search(ctx, req)
	if err == nil && req.Latest {
		stoodStill := r.lastRevision.Swap(found.revision) == found.revision
		r.busy.Store(!stoodStill || r.cache.Current().Revision < found.revision)
	}
	return found.point(), err
}

// search reads one page after another, until it has enough matches.
func (r *Reader) search(ctx context.Context, req serve.ListRequest) (cachedPage, error) {
	query := firstQuery(req)
	page, err := r.reads.Do(ctx, query)
	if err != nil || page.next == "" {
		return page, err
	}
	all := index.NewBuilder()
	var found int64
	for {
		for entry := range page.state.All(req.Range, req.From) {
			all.Set(entry.Key, entry)
			if matches, _ := req.Selector.Matches(req.Selector.Shown(entry)); matches { // The list itself reports any error.
				found++
			}
		}
		if page.next == "" || req.Predicate.Limit > 0 && found > req.Predicate.Limit {
			return cachedPage{all.Freeze(), page.revision, page.next}, nil
		}
		query.Revision, query.Continue = page.revision, page.next
		query.Limit = max(query.Limit, min(4*query.Limit, maxPageLength))
		if page, err = r.reads.Do(ctx, query); err != nil {
			return cachedPage{}, err
		}
	}
}

func firstQuery(req serve.ListRequest) Query {
	query := Query{Range: req.Range}
	if req.Exact {
		query.Revision = req.Revision
	}
	if !req.Recursive {
		return query
	}
	query.From = req.From
	query.Name, _ = req.Predicate.MatchesSingle()
	query.Labels, _ = req.Selector.Texts()
	if limit := req.Predicate.Limit; limit > 0 {
		query.Limit = max(limit, limit+1) // The sum may overflow.
	}
	return query
}

// fetch reads one page, without its objects if the cache has them.
func (r *Reader) fetch(ctx context.Context, query Query) (cachedPage, error) {
	if before := r.cache.Current(); query.Recursive && r.mayHave(before, query.Revision) {
		stamps, err := r.source.Read(ctx, query, false)
		if err != nil {
			return cachedPage{}, err
		}
		wentBack := query.Revision == 0 && stamps.Revision < before.Revision
		if state := r.cachedVersions(ctx, before, stamps); state != nil && !wentBack {
			return cachedPage{state, stamps.Revision, stamps.Continue}, nil
		}
	}
	page, err := r.source.Read(ctx, query, true)
	tree := index.NewBuilder()
	for _, item := range page.Items {
		tree.Set(item.Key, r.cache.Origin.Entry(item))
	}
	return cachedPage{tree.Freeze(), page.Revision, page.Continue}, err
}

// mayHave reports whether the cache is likely to have the objects of a revision. Zero stands for the current revision.
func (r *Reader) mayHave(snapshot *cache.Snapshot, revision int64) bool {
	if !snapshot.Live() || r.cache.Lag() > eventTimeout {
		return false
	}
	return revision == 0 || revision > snapshot.Revision || snapshot.StateAt(revision) != nil
}

// cachedVersions returns the entries that the stamps stand for, or nil if the cache lacks one.
func (r *Reader) cachedVersions(ctx context.Context, before *cache.Snapshot, stamps Page) *index.State {
	var newest int64
	for _, stamp := range stamps.Items {
		newest = max(newest, stamp.Revision)
	}
	snapshot, err := r.cache.Snapshot(ctx, cache.Freshness{Revision: newest, HasEvent: true, Timeout: eventTimeout})
	if err != nil || snapshot.Epoch() != before.Epoch() {
		return nil
	}
	// A cache that is short of the stamps' revision lacks only changes to other keys.
	state := snapshot.StateAt(min(snapshot.Revision, stamps.Revision))
	if state == nil {
		return nil
	}
	tree := index.NewBuilder()
	for _, stamp := range stamps.Items {
		entry := state.Get(stamp.Key)
		switch {
		case entry == nil && stamp.Optional:
		case entry == nil || entry.Revision != stamp.Revision:
			return nil
		default:
			tree.Set(entry.Key, entry)
		}
	}
	return tree.Freeze()
}
