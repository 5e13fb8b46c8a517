package view

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/freshet-io/freshet/internal/base/group"
)

const (
	// confirmers is how many look-ups are made at once for polls. One that takes
	// longer than slowLookUp goes on, but no longer counts.
	confirmers = 8
	slowLookUp = time.Second
)

// doubts has the keys that polls want looked up. That happens beside the polls,
// so a look-up that hangs delays only its own key. It is safe for concurrent use.
//
// Invariant: pending has each key that is in queue or being looked up, so none is there twice.
type doubts struct {
	running *group.Group
	lookUp  func(ctx context.Context, key string)

	mu      sync.Mutex
	queue   []string
	pending sets.Set[string]
	// busy counts the look-ups that count.
	busy int
}

func newDoubts(running *group.Group, lookUp func(context.Context, string)) *doubts {
	return &doubts{running: running, lookUp: lookUp, pending: sets.New[string]()}
}

func (d *doubts) add(key string) {
	d.change(func() {
		if !d.pending.Has(key) {
			d.pending.Insert(key)
			d.queue = append(d.queue, key)
		}
	})
}

// change runs f under the lock, and then starts what it can.
func (d *doubts) change(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
	for d.busy < confirmers && len(d.queue) > 0 {
		key := d.queue[0]
		d.queue = d.queue[1:]
		d.busy++
		d.running.Go(func(ctx context.Context) { d.resolve(ctx, key) })
	}
}

func (d *doubts) resolve(ctx context.Context, key string) {
	makeRoom := sync.OnceFunc(func() { d.change(func() { d.busy-- }) })
	slow := time.AfterFunc(slowLookUp, makeRoom)
	d.lookUp(ctx, key)
	slow.Stop()
	d.change(func() { d.pending.Delete(key) })
	makeRoom()
}
