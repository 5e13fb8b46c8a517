package robustness

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/apis/example"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// faults holds a function for each fault, which returns once the fault is over.
var faults = map[string]func(client){
	"kill a member": func(c client) {
		victim := pick(c.Rand, c.members...)
		victim.Kill()
		c.pause()
		victim.Start(c.t)
	},
	"isolate a member": func(c client) {
		victim := pick(c.Rand, c.members...)
		mend := rig.Isolate(c.members, victim)
		time.Sleep(time.Second)
		c.pause()
		mend()
		require.NoError(c.t, victim.Ready())
	},
	"cut connections":   func(c client) { c.disturb((*fixture.Proxy).Cut) },
	"stall connections": func(c client) { c.disturb((*fixture.Proxy).Stall) },
	"delay connections": func(c client) { c.disturb(func(p *fixture.Proxy) { p.Delay(30 * time.Millisecond) }) },
	"compact":           client.compact,
	"expire a lease":    client.expire,
	// The other instance lives through the whole run, so that a leak adds up.
	"restart an instance": func(c client) {
		c.instances[1].Load().destroy()
		c.pause()
		c.start(1)
	},
}

func (c client) pause() { time.Sleep(time.Duration(100+c.IntN(900)) * time.Millisecond) }

// disturb affects one instance's connections to one member, or to all members.
func (c client) disturb(fault func(*fixture.Proxy)) {
	proxies := c.proxies[c.IntN(len(c.proxies))]
	if c.IntN(2) == 0 {
		proxies = []*fixture.Proxy{pick(c.Rand, proxies...)}
	}
	for _, p := range proxies {
		fault(p)
		defer p.Mend()
	}
	c.pause()
}

// insist repeats a call to etcd until it works.
func (w *world) insist(what string, call func(context.Context) error) {
	fixture.Eventually(w.t, what, func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
		defer cancel()
		return call(ctx) == nil
	})
}

// compact may overtake watchers, but waits for each cache, so that no cache has a reason to rebuild.
func (c client) compact() {
	revision := c.seen.Load()
	c.awaitTruth(revision)
	for i := range c.instances {
		c.insist("a cache has the revision", func(ctx context.Context) error {
			list := &example.PodList{}
			if err := c.instances[i].Load().GetList(ctx, "/pods", fixture.At("0", ""), list); err != nil {
				return err
			}
			if fixture.Revision(c.t, list.ResourceVersion) >= revision {
				return nil
			}
			return errors.Join(errors.New("it is behind"), c.instances[i].Load().RequestWatchProgress(ctx))
		})
	}
	c.compacted.Store(revision)
	c.insist("etcd is compacted", func(ctx context.Context) error {
		if _, err := c.etcd.Put(ctx, "compact_rev_key", fmt.Sprint(revision)); err != nil {
			return err
		}
		if _, err := c.etcd.Compact(ctx, revision); !errors.Is(err, rpctypes.ErrCompacted) {
			return err
		}
		return nil
	})
}

// expire leaves 30 pods on a lease, which etcd then deletes in one revision.
func (c client) expire() {
	c.insist("pods are on a lease", func(ctx context.Context) error {
		lease, err := c.etcd.Grant(ctx, 1)
		if err != nil {
			return err
		}
		var puts []clientv3.Op
		for _, id := range fixture.Names(fmt.Sprintf("leased-%x", lease.ID), 30) {
			puts = append(puts, fixture.PutOp(c.t, id, "value=leased,color="+pick(c.Rand, "red", "blue"), clientv3.WithLease(lease.ID)))
		}
		_, err = c.etcd.Txn(ctx).Then(puts...).Commit()
		return err
	})
}
