package robustness

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// faults holds a function for each fault, which returns once the fault is over.
var faults = map[string]func(client){
	"kill a member": outage(func(c client) {
		victim := pick(c.Rand, c.members...)
		victim.Kill()
		c.pause()
		victim.Start(c.t)
	}),
	"isolate a member": outage(func(c client) {
		victim := pick(c.Rand, c.members...)
		mend := rig.Isolate(c.members, victim)
		time.Sleep(time.Second)
		c.pause()
		mend()
		require.NoError(c.t, victim.Ready())
	}),
	"cut connections":   outage(func(c client) { c.disturb((*fixture.Proxy).Cut) }),
	"stall connections": outage(func(c client) { c.disturb((*fixture.Proxy).Stall) }),
	"delay connections": func(c client) { c.disturb(func(p *fixture.Proxy) { p.Delay(30 * time.Millisecond) }) },
	"compact":           client.compact,
	"expire a lease":    client.expire,
	// The other instance lives through the whole run, so that a leak adds up.
	"restart an instance": func(c client) {
		began := c.now()
		c.instances[1].Load().destroy()
		c.pause()
		c.start(1)
		c.excuse(Restarted, 1, began)
	},
	"leave only the learner": outage(client.leaveLearner),
	"pause a member": outage(func(c client) {
		thaw := rig.Freeze(c.t, pick(c.Rand, c.members...))
		defer thaw()
		c.pause()
	}),
	"pause etcd":                      outage(client.pauseEtcd),
	"pause a client of large objects": client.pauseClient,
	"compact past a cache":            client.overtake,
	"fail a transformer":              client.failTransformer,
}

// outage makes a fault last until both instances serve again, and records it.
func outage(fault func(client)) func(client) {
	return func(c client) {
		began := c.now()
		fault(c)
		for i := range c.instances {
			c.awaitService(i)
		}
		for i := range c.instances {
			c.excuse(Outage, i, began)
		}
	}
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
func (c client) compact() { c.compactAfter(c.seen.Load(), 0, 1) }

// awaitCache waits until an instance's cache has reached a revision, and can be listed.
func (w *world) awaitCache(i int, revision int64) {
	w.insist("a cache has the revision", func(ctx context.Context) error {
		list := &example.PodList{}
		if err := w.instances[i].Load().GetList(ctx, "/pods", fixture.At("0", ""), list); err != nil {
			return err
		}
		if fixture.Revision(w.t, list.ResourceVersion) >= revision {
			return nil
		}
		return errors.Join(errors.New("it is behind"), w.instances[i].Load().RequestWatchProgress(ctx))
	})
}

// compactAfter compacts once these instances have reached the revision.
func (c client) compactAfter(revision int64, instances ...int) {
	if revision <= c.compacted.Load() {
		return
	}
	c.awaitTruth(revision)
	for _, i := range instances {
		c.awaitCache(i, revision)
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

// leaveLearner cuts an instance off from the voters. The learner is among its
// endpoints all the time, and now gets every call.
func (c client) leaveLearner() {
	victim := c.IntN(len(c.instances))
	voters := c.proxies[victim][:len(c.members)]
	toLearner := c.proxies[victim][len(c.members)]
	fixture.Eventually(c.t, "the instance is connected to the learner", func() bool { return toLearner.Connections() > 0 })
	c.insist("the learner refuses a read", func(ctx context.Context) error {
		_, err := c.learnerKV.Range(ctx, &pb.RangeRequest{Key: []byte("any")})
		if errors.Is(err, rpctypes.ErrGRPCNotSupportedForLearner) {
			return nil
		}
		return errors.New("it is no learner")
	})
	for _, p := range voters {
		p.Cut()
	}
	// The etcd client's retries run out after about a second.
	time.Sleep(time.Second)
	c.pause()
	for _, p := range voters {
		p.Mend()
	}
}

// pauseEtcd stops every voter for as long as a consistent read takes to give up.
func (c client) pauseEtcd() {
	i := c.IntN(len(c.instances))
	c.awaitService(i)
	thaw := rig.Freeze(c.t, c.members...)
	defer thaw()
	ctx, cancel := context.WithTimeout(context.Background(), fixture.Timeout)
	defer cancel()
	err := c.instances[i].Load().GetList(ctx, "/pods", fixture.At("", ""), &example.PodList{})
	require.True(c.t, apierrors.IsTooManyRequests(err), "a consistent list of a silent etcd got %v", err)
}

// pauseClient leaves a watch unread while rewrites of a large pod push its position out of the history.
func (c client) pauseClient() {
	const size = historyBytes / 5
	i := c.IntN(len(c.instances))
	from := c.mark()
	c.awaitCache(i, from)
	ctx, cancel := context.WithTimeout(context.Background(), 2*fixture.Timeout)
	defer cancel()
	to := c.callTo(i)
	stream, err := to.store.Watch(ctx, "/pods", fixture.At(fmt.Sprint(from), ""))
	require.NoError(c.t, err)
	events := stream.ResultChan()
	id := c.namespace + "/large"
	fixture.Eventually(c.t, "the watcher is held up", func() bool {
		c.put(fixture.PutOp(c.t, id, "color=blue"))
		return len(events) == cap(events)
	})
	// The watcher is now stuck in a send, before any of the large values.
	c.awaitCache(i, c.mark())
	for range 3 * historyBytes / size {
		pod := fixture.Pod(id, fmt.Sprintf("color=red,value=%x", c.Uint64()))
		pod.Annotations = map[string]string{"bulk": strings.Repeat("x", size)}
		data, err := runtime.Encode(fixture.Codec, pod)
		require.NoError(c.t, err)
		c.put(clientv3.OpPut(prefix+id, string(data)))
	}
	c.put(clientv3.OpDelete(prefix + id))
	last := c.mark()
	c.awaitCache(i, last)
	require.Less(c.t, c.metric(i, "freshet_history_bytes"), 2*historyBytes, "the history still has what the client has not read")

	w, expired := c.read(ctx, to, stream, Watch{From: from}, 0, last)
	require.True(c.t, expired || w.Position() >= last, "the paused watch ended at %d of %d without a 410", w.Position(), last)
}
