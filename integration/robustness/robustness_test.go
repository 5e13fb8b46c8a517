package robustness

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

var (
	seed     = flag.Uint64("seed", 0, "seed of the clients' and faults' choices; random by default")
	duration = flag.Duration("duration", 15*time.Second, "how long to go on starting rounds")
)

const (
	prefix = "/registry/pods/"
	// historyBytes is little, which sends watchers and pages to etcd's history.
	historyBytes = 400_000
	// starved is the instance with the smallest memory bound. It keeps no copies, and one revision of history.
	starved = 1
	// roundLength bounds a round, which has each fault once.
	roundLength = 2 * time.Minute
)

func TestMain(m *testing.M) { fixture.Main(m) }

func (w *world) newRound(namespace string, counted counts) *round {
	r := &round{world: w, namespace: namespace, first: w.mark(), began: time.Now(), counted: counted}
	r.seen.Store(r.first)
	return r
}

// playFaults runs the clients while each fault happens once, and ends with a backup.
func (w *world) playFaults(namespace string, random *rand.Rand) (h History, restore func()) {
	h = w.newRound(namespace, w.count()).play(random, func(nemesis client) {
		names := slices.Sorted(maps.Keys(faults))
		for _, i := range nemesis.Perm(len(names)) {
			nemesis.pause()
			w.t.Logf("%v: %s", time.Duration(nemesis.now()), names[i])
			faults[names[i]](nemesis)
		}
		restore = nemesis.backUp()
	})
	return h, restore
}

// play runs the clients for as long as the nemesis takes.
func (r *round) play(random *rand.Rand, nemesis func(client)) History {
	w := r.world
	newClient := func() client { return client{r, rand.New(rand.NewPCG(random.Uint64(), 0))} }
	ctx, stop := context.WithCancel(context.Background())
	var busy, watching sync.WaitGroup
	var end atomic.Int64
	defer func() {
		stop()
		busy.Wait()
		// Every watcher is past revision 1, so this ends them if the round fails early.
		end.Store(1)
		watching.Wait()
	}()
	for _, act := range []func(client){client.operate, client.operate, client.operate, client.operate, client.list, client.list} {
		c := newClient()
		busy.Go(func() {
			for group.Sleep(ctx, 10*time.Millisecond) {
				act(c)
			}
		})
	}
	for range 6 {
		c := newClient()
		watching.Go(func() { c.follow(&end) })
	}

	nemesis(newClient())
	stop()
	busy.Wait()
	// A restore brings back the pods of the round before it.
	w.put(clientv3.OpDelete(prefix+"round-", clientv3.WithPrefix()))
	end.Store(w.mark())
	watching.Wait()

	counted := w.count()
	r.RefusedCatchUps = counted.refusals - r.counted.refusals
	for i := range r.Rebuilds {
		r.Rebuilds[i] = counted.rebuilds[i] - r.counted.rebuilds[i]
	}

	// The next round needs the truth from here on only.
	last := w.mark()
	w.truthMu.Lock()
	defer w.truthMu.Unlock()
	r.Truth = w.truth
	w.truth = Truth{Base: map[string]Object{}, Changes: slices.DeleteFunc(slices.Clone(r.Truth.Changes), func(c Change) bool { return c.Revision <= last })}
	for _, o := range r.Truth.At(last, "") {
		w.truth.Base[o.Key] = o
	}
	return r.History
}

func TestRobustness(t *testing.T) {
	chosen := cmp.Or(*seed, rand.Uint64())
	fmt.Println("robustness: -seed", chosen)
	random := rand.New(rand.NewPCG(chosen, 0))

	w := newWorld(t)
	total := map[string]int{}
	catchUps := fixture.Metric(t, "freshet_catch_ups_total")
	var heaps []int64
	check := func(h History) {
		require.NoError(t, h.Check())
		total["operations"] += len(h.Operations)
		total["lists"] += len(h.Lists)
		total["watches"] += len(h.Watches)
		for _, watch := range h.Watches {
			total["events"] += len(watch.Events)
		}
		total["justified failures"] += len(h.Failures)
		total["rebuilds"] += h.Rebuilds[0] + h.Rebuilds[1]
	}
	for began := time.Now(); time.Since(began) < *duration; total["rounds"]++ {
		namespace := fmt.Sprint("round-", total["rounds"])
		h, restore := w.playFaults(namespace, random)
		check(h)
		check(w.playRestore(namespace+"-restored", random, restore))
		heaps = append(heaps, fixture.LiveHeap())
	}
	total["catch-ups"] = int(fixture.Metric(t, "freshet_catch_ups_total") - catchUps)
	t.Logf("%v; live heap after each round: %v", total, heaps)
	for what, count := range total {
		require.Positive(t, count, what)
	}
	if quarter := len(heaps) / 4; quarter > 0 {
		early := slices.Max(heaps[quarter : 2*quarter])
		late := slices.Min(heaps[len(heaps)-quarter:])
		require.Less(t, late, early+early/10, "the heap grows")
	}
}
