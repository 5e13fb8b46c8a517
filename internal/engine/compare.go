package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/storage"
)

// divergence says why the cache cannot go on from its revision.
type divergence struct {
	// cause is a metric's label.
	cause  string
	detail string
}

// The causes of a rebuild.
const (
	causeRestore   = "restore"   // The source is behind the cache.
	causeMismatch  = "mismatch"  // They hold different things at one revision.
	causeOrder     = "order"     // The feed broke its order.
	causeCompacted = "compacted" // The revisions that the cache lacks are gone.
)

func diverged(cause, format string, args ...any) *divergence {
	return &divergence{cause, fmt.Sprintf(format, args...)}
}

func (d *divergence) Error() string { return d.detail }

// asDivergence returns nil unless err means that the cache cannot go on from its revision.
func asDivergence(err error) *divergence {
	switch {
	case errors.Is(err, storage.ErrFutureRevision):
		return diverged(causeRestore, "the source is behind the cache: %v", err)
	case errors.Is(err, storage.ErrCompacted):
		return diverged(causeCompacted, "the cache cannot catch up: %v", err)
	}
	d, _ := errors.AsType[*divergence](err)
	return d
}

// disproof returns nil unless a comparison's error shows that the cache is
// wrong. A compaction only prevents the comparison.
func disproof(err error) *divergence {
	if errors.Is(err, storage.ErrCompacted) {
		return nil
	}
	return asDivergence(err)
}

// depth says how much a comparison looks at.
type depth bool

const (
	keysOnly depth = false
	// withContents costs a transfer of the values. It is for where a restore is possible.
	withContents depth = true
)

// compare checks a state against what the source held at a revision.
func (r *resource) compare(ctx context.Context, state *index.State, revision int64, d depth) error {
	err := r.difference(ctx, state, revision, d)
	// The source's reads may only trail its feed for a moment.
	if errors.Is(err, storage.ErrFutureRevision) && group.Sleep(ctx, confirmTime) {
		err = r.difference(ctx, state, revision, d)
	}
	switch {
	case err == nil:
		r.metrics.Compared("success")
	case disproof(err) != nil:
		r.metrics.Compared("failure")
	default:
		r.metrics.Compared("error")
	}
	return err
}

func (r *resource) difference(ctx context.Context, state *index.State, revision int64, d depth) error {
	count := 0
	err := r.source.Stamps(ctx, r.root, revision, d == withContents, func(theirs storage.Stamp) error {
		ours := state.Get(theirs.Key)
		if ours == nil && theirs.Doubtful {
			return nil
		}
		count++
		sameVersion := ours != nil && ours.Revision == theirs.Revision
		if !sameVersion || d == withContents && ours.Checksum != theirs.Checksum {
			return diverged(causeMismatch, "the cache and its source differ at %s", theirs.Key)
		}
		return nil
	})
	if err == nil && count != state.Len() {
		return diverged(causeMismatch, "the cache holds %d objects that its source does not", state.Len()-count)
	}
	return err
}
