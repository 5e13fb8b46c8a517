package etcdconn

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	apietcd3 "k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/group"
)

// compactKey is where apiservers agree on who compacts, and say how far they did.
const compactKey = "compact_rev_key"

// Compactor takes part in the apiservers' compaction protocol. Once per
// interval each tries to advance compactKey from the version that it saw last.
// The one that succeeds compacts to the revision of an interval ago.
//
// Invariant: intervals has only those that a store still wants, and the process
// compacts only while it has one.
type Compactor struct {
	client *clientv3.Client
	// revision is written by observe alone. Anyone may read it.
	revision atomic.Int64
	// changed wakes compact after a change to intervals.
	changed chan struct{}

	mu sync.Mutex
	// intervals counts the stores that want each interval.
	intervals map[time.Duration]int
}

func newCompactor(client *clientv3.Client) *Compactor {
	return &Compactor{client: client, changed: make(chan struct{}, 1), intervals: map[time.Duration]int{}}
}

// Revision is the last compaction that an apiserver has announced, or zero.
func (c *Compactor) Revision() int64 { return c.revision.Load() }

// want adds a store's interval. The shortest one counts.
func (c *Compactor) want(interval time.Duration) (withdraw func()) {
	if interval <= 0 {
		return func() {}
	}
	count := func(delta int) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.intervals[interval] += delta
		if c.intervals[interval] == 0 {
			delete(c.intervals, interval)
		}
		select {
		case c.changed <- struct{}{}:
		default:
		}
	}
	count(1)
	return func() { count(-1) }
}

func (c *Compactor) interval() (time.Duration, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.intervals) == 0 {
		return 0, false
	}
	return slices.Min(slices.Collect(maps.Keys(c.intervals))), true
}

func (c *Compactor) compact(ctx context.Context) {
	var version, revision int64
	last := time.Now()
	for {
		var due <-chan time.Time
		if interval, ok := c.interval(); ok {
			due = time.After(time.Until(last.Add(interval)))
		}
		select {
		case <-ctx.Done():
			return
		case <-c.changed:
			continue
		case <-due:
		}
		nextVersion, nextRevision, _, err := apietcd3.Compact(ctx, c.client, version, revision)
		last = time.Now()
		if err == nil {
			version, revision = nextVersion, nextRevision
		} else if ctx.Err() == nil {
			klog.ErrorS(err, "Compacting etcd failed", "revision", revision)
		}
	}
}

// observe follows compactKey. It reads the key anew after every break, because
// a restore takes the compaction back too.
func (c *Compactor) observe(ctx context.Context) {
	for {
		err := c.follow(ctx)
		if !group.Sleep(ctx, time.Second) {
			return
		}
		klog.V(2).InfoS("Reopening the watch on etcd's compactions", "err", err)
	}
}

func (c *Compactor) follow(ctx context.Context) error {
	kv := pb.NewKVClient(c.client.ActiveConnection())
	now, err := kv.Range(ctx, &pb.RangeRequest{Key: []byte(compactKey)}, grpc.WaitForReady(true))
	if err != nil {
		return err
	}
	var current *mvccpb.KeyValue
	if len(now.Kvs) > 0 {
		current = now.Kvs[0]
	}
	c.note(current)
	w, err := OpenWatch(ctx, c.client, &pb.WatchCreateRequest{Key: []byte(compactKey), StartRevision: now.GetHeader().GetRevision() + 1})
	if err != nil {
		return err
	}
	defer w.Close()
	for {
		resp, err := w.Next()
		if err != nil {
			return err
		}
		for _, event := range resp.Events {
			c.note(event.Kv)
		}
	}
}

func (c *Compactor) note(kv *mvccpb.KeyValue) {
	revision, err := strconv.ParseInt(string(kv.GetValue()), 10, 64)
	if err != nil {
		revision = 0 // the key is missing, or no apiserver wrote it, so nothing is known
	}
	c.revision.Store(revision)
}
