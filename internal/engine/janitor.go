package engine

import (
	"context"
	"time"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/engine/eventlog"
	"github.com/freshet-io/freshet/internal/engine/metrics"
	"github.com/freshet-io/freshet/internal/engine/shared"
)

// janitor frees what has had its time. It needs no turn of the writer's, so it
// goes on while the source is away.
type janitor struct {
	era     *era
	shelf   *shelf
	pool    *shared.Pool
	window  time.Duration
	metrics *metrics.Cache
}

func (j *janitor) run(ctx context.Context) {
	for group.Sleep(ctx, tick) {
		now := time.Now()
		j.era.log.Trim(func(r *eventlog.Record) bool { return now.Sub(r.Applied) > j.window })
		j.era.catchUp.expire(now)
		j.pool.Expire(now, j.shelf.load().state.Values)
		j.metrics.Holds(j.shelf.load().revision, j.era.log.Len())
	}
}
