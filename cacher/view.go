package cacher

import (
	"context"
	"time"

	"github.com/freshet-io/freshet/internal/engine/eventlog"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/storage"
)

// view is what readers see of the cache. It never changes.
type view struct {
	era      *era // nil while the cache is filling
	state    *index.State
	revision int64

	// feed is nil from a break until the state has been compared with the
	// backend's. Such a view may be from before a restore.
	feed   storage.Feed
	cutOff time.Time // when feed became nil

	stale chan struct{} // closed once there is a newer view
}

// filled reports whether the view can serve a read that may be stale.
func (v *view) filled() bool { return v.era != nil && v.era.ctx.Err() == nil }

// live reports whether the view can serve a consistent read, and seed a write.
func (v *view) live() bool { return v.filled() && v.feed != nil }

func (c *Cacher) publish(v view) {
	v.stale = make(chan struct{})
	if old := c.view.Swap(&v); old != nil {
		close(old.stale)
	}
}

// era is the time from one fill to the next. Within it, the cache has missed nothing.
type era struct {
	// ctx ends with the era. Anyone who finds the cache wrong calls end, which
	// stops all reads at once; the writer then starts the next era.
	ctx context.Context
	end context.CancelCauseFunc

	log *eventlog.Log
	// barrier is the oldest revision that a watch may start from. Older ones may
	// come from a history that the backend no longer has.
	barrier   int64
	catchUp   catchUp
	remaining remaining
}

// divergence says why an era ended.
type divergence struct {
	cause  string // a metric label
	detail string
}

// The causes of a rebuild.
const (
	causeRestore   = "restore"   // the backend is behind the cache
	causeMismatch  = "mismatch"  // they hold different things at one revision
	causeOrder     = "order"     // the feed broke its order
	causeCompacted = "compacted" // the revisions that the cache lacks are gone
)

func (d *divergence) Error() string { return d.detail }
