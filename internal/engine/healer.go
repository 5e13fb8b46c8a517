package engine

import (
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/storage"
)

const (
	// The pause between two rounds of retries doubles from firstHeal up to lastHeal.
	firstHeal = tick / 2
	lastHeal  = 5 * time.Second
	// healFailures in a row end a round: a webhook that is down fails them all.
	healFailures = 8
	// healRound is how long retries go on before their results are published.
	healRound = 5 * time.Second
)

// healer reads bad entries again, as their fault may have passed. It has one goroutine.
type healer struct {
	resource *resource
	era      *era
	shelf    *shelf
	editor   editor

	due   time.Time
	pause time.Duration
	// from is the key at which the next round starts, so that faults which stay
	// do not hide those which pass.
	from string
}

func (h *healer) run(ctx context.Context) { everyTick(ctx, h.healIfDue) }

func (h *healer) healIfDue(ctx context.Context) {
	state := h.shelf.load().state
	if state.BadLen() == 0 {
		h.pause = 0
		return
	}
	began := time.Now()
	if began.Before(h.due) {
		return
	}
	healed := h.round(ctx, state)
	h.pause = min(max(2*h.pause, firstHeal), lastHeal)
	if len(healed) > 0 {
		h.pause = firstHeal
		h.editor.edit(h.era.ctx, func(c *core) { c.heal(healed) })
	}
	h.due = began.Add(h.pause)
}

// round returns the items that can be read now.
func (h *healer) round(ctx context.Context, state *index.State) (healed []storage.Item) {
	began := time.Now()
	failures := 0
	for bad := range state.Bad(h.resource.root, h.from) {
		if bad.Fault.Retry == nil {
			continue
		}
		if failures == healFailures || ctx.Err() != nil || time.Since(began) > healRound {
			h.from = bad.Key
			return healed
		}
		item := bad.Fault.Retry(ctx)
		switch {
		case item.Err == nil:
			healed = append(healed, item)
			failures = 0
		case errors.Is(item.Err, storage.ErrWithdrawn):
			h.era.end(diverged(causeMismatch, "%v", item.Err))
			return nil
		default:
			failures++
			if failures == 1 && h.pause == 0 {
				klog.ErrorS(item.Err, "A stored object cannot be read", "resource", h.resource.name, "badObjects", state.BadLen())
			}
		}
	}
	h.from = ""
	return healed
}
