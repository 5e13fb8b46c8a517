package cache

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/cache/replica"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/storage"
)

const (
	// healFailures in a row end a pass: a webhook that is down fails every retry.
	healFailures = 32
	// A pass also ends after healTimeout without a success, so that slow retries make way for new faults.
	healTimeout = 5 * time.Second
	// lastingAfter is the age from which a fault counts as lasting.
	lastingAfter = 15 * time.Second
	// healers is how many retries run at once while they succeed. A fill decodes with as many goroutines.
	healers = 10
	// Healed entries are published in batches of healBatch, or after a tick.
	healBatch = 256
)

// healRetries spaces out the retries of one entry.
var healRetries = wait.Backoff{Duration: tick, Factor: 4, Cap: 5 * time.Second, Steps: math.MaxInt}

// healer reads bad entries again, because their fault may be temporary. It has one goroutine.
//
// A recent fault is retried on its own schedule, and before all others. Lasting faults take turns: a pass
// ends at the first failed retry of a lasting fault, unless the pass has healed a lasting fault already.
// So an outage costs one call a second, and its end is noticed within that second.
type healer struct {
	*writer
	// bad has the entries of the last pass that can be retried.
	bad    map[*index.Entry]*badEntry
	logged rate.Sometimes
}

type badEntry struct {
	*index.Entry
	pauses     wait.Backoff
	found, due time.Time
	lasting    bool
}

func (h *healer) run(ctx context.Context) {
	h.logged.Interval = time.Minute
	everyTick(ctx, func(bounded context.Context) {
		var healed []storage.Item
		published := time.Now()
		publish := func() {
			if len(healed) > 0 {
				h.edit(func(r *replica.Replica) { r.Heal(healed) })
			}
			healed, published = nil, time.Now()
		}
		h.pass(bounded, h.due(), func(item storage.Item) {
			healed = append(healed, item)
			if len(healed) == healBatch || time.Since(published) >= tick {
				publish()
			}
		})
		publish()
	})
}

// due returns the bad entries that should be retried now, in order.
func (h *healer) due() []*badEntry {
	known := h.bad
	h.bad = map[*index.Entry]*badEntry{}
	now := time.Now()
	var recent, lasting []*badEntry
	var newest *badEntry
	for bad := range h.Current().State.Bad(h.Root, "") {
		if bad.Fault.Retry == nil {
			continue
		}
		entry := cmp.Or(known[bad], &badEntry{Entry: bad, pauses: healRetries, found: now})
		entry.lasting = now.Sub(entry.found) >= lastingAfter
		h.bad[bad] = entry
		if newest == nil || bad.Revision > newest.Revision {
			newest = entry
		}
		switch {
		case now.Before(entry.due):
		case entry.lasting:
			lasting = append(lasting, entry)
		default:
			recent = append(recent, entry)
		}
	}
	// The entries that have failed least often go first, and among equals the newest.
	slices.SortFunc(recent, func(a, b *badEntry) int {
		return cmp.Or(cmp.Compare(a.pauses.Duration, b.pauses.Duration), a.due.Compare(b.due), cmp.Compare(b.Revision, a.Revision))
	})
	// Sorting by checksum shuffles the entries, so that a run of corrupt keys does not hide the end of an outage.
	slices.SortFunc(lasting, func(a, b *badEntry) int { return cmp.Or(a.due.Compare(b.due), cmp.Compare(a.Checksum, b.Checksum)) })
	// The newest fault is the likeliest to heal, so it never waits for its turn.
	if i := slices.Index(lasting, newest); i > 0 {
		lasting = slices.Insert(slices.Delete(lasting, i, i+1), 0, newest)
	}
	return append(recent, lasting...)
}

// retried is the outcome of one retry.
type retried struct {
	entry *badEntry
	item  storage.Item
}

// pass calls heal with each item that can be read now. It starts with one retry at a
// time, and adds one with each success: a service that is down gets few calls.
func (h *healer) pass(ctx context.Context, due []*badEntry, heal func(storage.Item)) {
	began := time.Now()
	lastSuccess := began
	results := make(chan retried, healers)
	running, allowed, failures := 0, 1, 0
	outageEnded := false
	for {
		goesOn := failures < healFailures && ctx.Err() == nil && time.Since(lastSuccess) <= healTimeout
		for ; goesOn && len(due) > 0 && running < allowed; running++ {
			entry := due[0]
			due = due[1:]
			go func() { results <- retried{entry, entry.Fault.Retry(ctx)} }()
		}
		if running == 0 {
			return
		}
		result := <-results
		running--
		if result.item.Err != nil {
			failures++
			if result.entry.lasting && !outageEnded {
				due = nil
			}
			allowed = 1
			h.failed(result, began)
			continue
		}
		failures, lastSuccess = 0, time.Now()
		outageEnded = outageEnded || result.entry.lasting
		if h.Gates.ConcurrentDecode {
			allowed = min(allowed+1, healers)
		}
		heal(result.item)
	}
}

func (h *healer) failed(result retried, began time.Time) {
	entry, err := result.entry, result.item.Err
	if errors.Is(err, storage.ErrWithdrawn) {
		h.epoch.end(err)
		return
	}
	entry.due = began.Add(entry.pauses.Step())
	h.logged.Do(func() {
		klog.ErrorS(monitor.ForLog(err), "A stored object cannot be read", "resource", h.Metrics.Resource, "badObjects", len(h.bad))
	})
}
