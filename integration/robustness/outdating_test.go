package robustness

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// These are the two faults after which a cache must be rebuilt.

// overtake cuts one instance off, and compacts revisions that it has not read.
func (c client) overtake() {
	victim := c.IntN(len(c.instances))
	witness := c.witness(victim, c.mark())
	defer witness.Stop()
	rebuilds := c.rebuilds(victim)
	began := c.now()
	for _, p := range c.proxies[victim] {
		p.Cut()
	}
	c.pause()
	c.mark()
	c.compactAfter(c.mark(), 1-victim)
	for _, p := range c.proxies[victim] {
		p.Mend()
	}
	c.awaitRebuild(victim, rebuilds, began)
	fixture.Expect(c.t, witness, "ERROR 410", "CLOSED")
}

// witness opens a watch that no event matches, so that only an error can come.
func (w *world) witness(i int, revision int64) watch.Interface {
	w.awaitCache(i, revision)
	stream, err := w.instances[i].Load().Watch(w.t.Context(), "/pods", fixture.At(fmt.Sprint(revision), "color=none"))
	require.NoError(w.t, err)
	return stream
}

func (w *world) rebuilds(i int) int { return w.metric(i, "freshet_cache_rebuilds_total") }

// awaitRebuild waits for one more than a count, and records the fault that justifies it.
func (c client) awaitRebuild(i, before int, began int64) {
	fixture.Eventually(c.t, "the cache is rebuilt", func() bool { return c.rebuilds(i) > before })
	c.awaitService(i)
	c.excuse(Outdated, i, began)
}

// playRestore puts a backup back, and runs the clients on the history that starts there.
func (w *world) playRestore(namespace string, random *rand.Rand, restore func()) History {
	lost := w.mark()
	counted := w.count()
	var witnesses []watch.Interface
	for i := range w.instances {
		witness := w.witness(i, lost)
		defer witness.Stop()
		witnesses = append(witnesses, witness)
	}
	// The caches come back only once the clients run, so that those meet them as they were.
	proxies := slices.Concat(w.proxies[:]...)
	for _, p := range proxies {
		p.Cut()
	}
	w.stopObserving()
	restore()
	rig.AwaitReady(w.t, w.members...)
	restored := w.startObserving()
	require.Less(w.t, restored, lost, "the restore has lost nothing")
	// Half of the time the revision alone does not give the restore away.
	target := pick(random, restored, lost+1)
	for restored < target {
		restored = w.put(clientv3.OpPut("elsewhere", ""))
	}

	r := w.newRound(namespace, counted)
	r.misled.Store(true)
	return r.play(random, func(c client) {
		c.pause()
		for _, p := range proxies {
			p.Mend()
		}
		for i, witness := range witnesses {
			c.awaitRebuild(i, counted.rebuilds[i], 0)
			fixture.Expect(c.t, witness, "ERROR 410", "CLOSED")
		}
		r.misled.Store(false)
		c.pause()
		c.pause()
	})
}

// backUp copies etcd's data, and then lets the clients write what a restore will lose.
func (c client) backUp() (restore func()) {
	everyone := append([]*rig.Member{c.learner}, c.members...)
	outage(func(c client) { restore = rig.BackUp(c.t, everyone...) })(c)
	// The restored etcd expires the backup's leases again, which must not make up for the loss.
	for range 5 {
		c.mark()
	}
	c.pause()
	return restore
}
