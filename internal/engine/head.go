package engine

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/freshet-io/freshet/internal/base/group"
)

const (
	headTimeout  = 10 * time.Second
	headOvertake = 250 * time.Millisecond
	// headPoll is how often the source is asked, while anyone waits for it to reach a revision.
	headPoll = 100 * time.Millisecond

	// A source may report a revision that trails its feed for a moment. Only one
	// that stays behind for confirmTime has gone back.
	confirmTime  = time.Second
	firstConfirm = 2 * time.Millisecond
)

// head reads the source's current revision for all who need it, and so notices a
// restore. It is safe for concurrent use.
type head struct {
	source  Source
	shelf   *shelf
	lag     *lagMeter
	shuttle shuttle[int64]
	last    atomic.Pointer[sighting]
}

// sighting says that the source had a revision, and no later one, at a time.
type sighting struct {
	revision int64
	at       time.Time
}

func newHead(source Source, shelf *shelf, lag *lagMeter, running *group.Group) *head {
	h := &head{source: source, shelf: shelf, lag: lag}
	h.shuttle = shuttle[int64]{call: h.read, running: running, overtakeAfter: headOvertake, timeout: headTimeout}
	return h
}

// current returns a revision that has every write from before the call.
func (h *head) current(ctx context.Context, deadline time.Time) (int64, error) {
	began := time.Now()
	revision, err := h.shuttle.ride(ctx, deadline)
	apirequest.TrackStorageLatency(ctx, time.Since(began))
	if errors.Is(err, errSilent) {
		h.lag.unanswered(began)
	}
	return revision, err
}

// recent is current for those who poll. Its answer may be a headPoll old.
func (h *head) recent(ctx context.Context, deadline time.Time) (int64, error) {
	if last := h.last.Load(); last != nil && time.Since(last.at) < headPoll {
		return last.revision, nil
	}
	return h.current(ctx, deadline)
}

func (h *head) read(ctx context.Context) (int64, error) {
	// The cache is sampled first: afterwards, the feed may rightly have passed the result.
	before, began := h.shelf.load(), time.Now()
	for pause := firstConfirm; ; pause *= 2 {
		read, err := h.source.GetCurrentResourceVersion(ctx)
		if err != nil {
			return 0, err
		}
		h.lag.answered()
		current := int64(read)
		if before.filled() && current < before.revision {
			if pause < confirmTime {
				group.Sleep(ctx, pause)
				continue
			}
			before.era.end(diverged(causeRestore, "the source went back to revision %d", current))
		}
		h.last.Store(&sighting{current, began})
		return current, nil
	}
}
