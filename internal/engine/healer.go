package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/storage"
)

const (
	// An entry's pause between two retries grows from a tick up to lastHeal.
	lastHeal = 5 * time.Second
	// healFailures in a row end a round: a webhook that is down fails them all.
	healFailures = 32
	// healRound is how long retries go on before their results are published.
	healRound = 5 * time.Second
)

// healer reads bad entries again, as their fault may have passed. It has one goroutine.
//
// Those that have failed least go first, so faults that stay do not hide one that passes.
type healer struct {
	resource *resource
	era      *era
	shelf    *shelf
	editor   editor

	// patients has the bad entries of the last round that can be retried.
	patients map[*index.Entry]*patient
	logged   rate.Sometimes
}

type patient struct {
	*index.Entry
	// pause is zero until a retry has failed.
	pause time.Duration
	due   time.Time
}

func (h *healer) run(ctx context.Context) {
	h.logged.Interval = time.Minute
	everyTick(ctx, func(turn context.Context) {
		healed := h.round(turn, h.due())
		if len(healed) > 0 {
			h.editor.edit(ctx, func(c *core) { c.heal(healed) })
		}
	})
}

// due brings the patients up to date, and returns those whose turn it is, in order.
func (h *healer) due() (due []*patient) {
	known := h.patients
	h.patients = map[*index.Entry]*patient{}
	now := time.Now()
	for bad := range h.shelf.load().state.Bad(h.resource.root, "") {
		if bad.Fault.Retry == nil {
			continue
		}
		p := cmp.Or(known[bad], &patient{Entry: bad})
		h.patients[bad] = p
		if !now.Before(p.due) {
			due = append(due, p)
		}
	}
	// Of those that were never retried, the newest go first.
	slices.SortFunc(due, func(a, b *patient) int {
		return cmp.Or(cmp.Compare(a.pause, b.pause), a.due.Compare(b.due), cmp.Compare(b.Revision, a.Revision))
	})
	return due
}

// round returns the items that can be read now.
func (h *healer) round(ctx context.Context, due []*patient) (healed []storage.Item) {
	began := time.Now()
	failures := 0
	for _, p := range due {
		if failures == healFailures || ctx.Err() != nil || time.Since(began) > healRound {
			break
		}
		item := p.Fault.Retry(ctx)
		switch {
		case item.Err == nil:
			healed = append(healed, item)
			failures = 0
		case errors.Is(item.Err, storage.ErrWithdrawn):
			h.era.end(diverged(causeMismatch, "%v", item.Err))
			return nil
		default:
			failures++
			p.pause = min(max(4*p.pause, tick), lastHeal)
			p.due = began.Add(p.pause)
			h.logged.Do(func() {
				klog.ErrorS(item.Err, "A stored object cannot be read", "resource", h.resource.name, "badObjects", len(h.patients))
			})
		}
	}
	return healed
}
