package cacher

import (
	"context"
	"errors"
	"fmt"

	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/storage"
)

// compare checks a state against what the backend held at the same revision.
// Contents are compared only where a restore is possible: after a reconnect.
func (c *Cacher) compare(ctx context.Context, state *index.State, revision int64, contents bool) error {
	count := 0
	err := c.backend.Stamps(ctx, c.root, revision, contents, func(theirs storage.Stamp) error {
		ours := state.Get(theirs.Key)
		if ours == nil && theirs.Doubtful {
			return nil
		}
		count++
		if ours == nil || ours.Revision != theirs.Revision || contents && ours.Checksum != theirs.Checksum {
			return &divergence{causeMismatch, fmt.Sprintf("the cache and the backend differ at %s", theirs.Key)}
		}
		return nil
	})
	if err == nil && count != state.Len() {
		err = &divergence{causeMismatch, fmt.Sprintf("the cache holds %d objects that the backend does not", state.Len()-count)}
	}
	switch d := asDivergence(err); {
	case err == nil:
		c.metrics.Compared("success")
	case d != nil && d.cause != causeCompacted:
		c.metrics.Compared("failure")
	default:
		c.metrics.Compared("error")
	}
	return err
}

// asDivergence returns nil unless err means that the cache cannot go on from
// its revision.
func asDivergence(err error) *divergence {
	switch {
	case errors.Is(err, storage.ErrFutureRevision):
		return &divergence{causeRestore, fmt.Sprintf("the backend is behind the cache: %v", err)}
	case errors.Is(err, storage.ErrCompacted):
		return &divergence{causeCompacted, fmt.Sprintf("the cache cannot catch up: %v", err)}
	}
	d, _ := errors.AsType[*divergence](err)
	return d
}
