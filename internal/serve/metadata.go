package serve

// This file reads metadata from a source, and takes the objects from the cache where it can.

import (
	"context"
	"time"

	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
)

// eventTimeout is how long a read waits for a change that the source has listed, before it fetches the objects.
const eventTimeout = time.Second

// MetadataSource is a source that keeps its revisions but reports no progress, as a
// Kubernetes API does. It can say which versions it has, without sending them.
type MetadataSource interface {
	// Read may return more than was asked for. Without objects, its items are
	// stamps, and an Optional one may be outside the resource.
	Read(ctx context.Context, query SourceQuery, withObjects bool) (Part, error)
}

// SourceQuery is what readers want of a source. Those with equal queries share a read.
type SourceQuery struct {
	storage.Range
	// Revision is zero for now.
	Revision int64

	// Only a MetadataSource gets the rest.

	// Get says that the reader needs no revision.
	Get bool
	// From is the first key wanted, unless Continue has the Rest of an earlier part.
	From, Continue string
	// Limit is zero for none.
	Limit int64
	// Labels is a selector. Name, unless empty, is that of every object wanted.
	Labels, Name string
}

// Part is the answer to a query.
type Part struct {
	Items    []storage.Item
	Revision int64
	// Rest is empty, or leads to the next part. All of its keys come after these.
	Rest string
}

func (s *Server) fetchByMetadata(ctx context.Context, query SourceQuery) (content, error) {
	if before := s.cache.Current(); query.Recursive && s.mayHave(before, query.Revision) {
		stamps, err := s.config.Metadata.Read(ctx, query, false)
		if err != nil {
			return content{}, err
		}
		wentBack := query.Revision == 0 && stamps.Revision < before.Revision
		if state := s.cachedVersions(ctx, before, stamps); state != nil && !wentBack {
			return content{state, stamps.Revision, stamps.Rest}, nil
		}
	}
	part, err := s.config.Metadata.Read(ctx, query, true)
	tree := index.NewBuilder()
	for _, item := range part.Items {
		tree.Set(item.Key, s.cache.TransientEntry(item))
	}
	return content{tree.Freeze(), part.Revision, part.Rest}, err
}

// mayHave reports whether the cache is likely to have the objects of a revision or, with zero, the current ones.
func (s *Server) mayHave(snapshot *cache.Snapshot, revision int64) bool {
	if !snapshot.Live() || s.cache.Lag() > eventTimeout {
		return false
	}
	return revision == 0 || revision > snapshot.Revision || snapshot.StateAt(revision) != nil
}

// cachedVersions returns the entries that the stamps stand for, or nil if the cache lacks one.
func (s *Server) cachedVersions(ctx context.Context, before *cache.Snapshot, stamps Part) *index.State {
	var newest int64
	for _, stamp := range stamps.Items {
		newest = max(newest, stamp.Revision)
	}
	snapshot := s.cache.AwaitEvent(ctx, newest, eventTimeout)
	if !snapshot.Live() || snapshot.Epoch() != before.Epoch() || snapshot.Revision < newest {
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
