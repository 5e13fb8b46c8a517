package etcdconn

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/group"
)

const (
	// CompactKey is where apiservers agree on who compacts, and say how far they did.
	CompactKey = "compact_rev_key"
	// reopenEvery is the least time from one watch on CompactKey to the next.
	reopenEvery = time.Second
)

// Compactor takes part in the apiservers' compaction protocol. Once per interval, each server tries to advance
// CompactKey from the version that it saw last. The server that succeeds compacts to the revision of an interval ago.
//
// The key is untrusted input: anyone may have written it, and a restore rolls it back. If it is missing, is no number,
// is negative, or was ahead of etcd when it was written, no compaction is known, and the next turn writes it again. If
// etcd is behind the revision to compact to, that revision is forgotten, and compaction goes on an interval later.
//
// Invariant: intervals has only the intervals of open stores, and the process compacts only while there is one.
type Compactor struct {
	client  *clientv3.Client
	streams streamOpener
	// revision is written by observe alone. Anyone may read it.
	revision atomic.Int64
	// changed wakes compact after a change to intervals.
	changed chan struct{}

	mu sync.Mutex
	// intervals counts the stores that want each interval.
	intervals map[time.Duration]int
}

func newCompactor(client *clientv3.Client, streams streamOpener) *Compactor {
	return &Compactor{client: client, streams: streams, changed: make(chan struct{}, 1), intervals: map[time.Duration]int{}}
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
		group.Notify(c.changed)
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
	var seen keyState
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
		var err error
		seen, err = c.compactOnce(ctx, seen)
		last = time.Now()
		if err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Compacting etcd failed")
		}
	}
}

// keyState is CompactKey's version, which is zero if it is missing, at one of etcd's revisions.
type keyState struct{ version, revision int64 }

// compactOnce compacts up to the revision of the last state, unless another server has compacted since.
// It returns the state for the next attempt, also with an error.
func (c *Compactor) compactOnce(ctx context.Context, last keyState) (keyState, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	now, err := readKey(ctx, c.client, CompactKey)
	if err != nil {
		return last, err
	}
	if revision := now.GetHeader().GetRevision(); revision < last.revision {
		// etcd was restored, so the last state must not be announced.
		return keyState{firstValue(now).GetVersion(), revision}, nil
	}

	// Emulations of etcd, such as kine, recognize this transaction by its shape.
	untouched := clientv3.Compare(clientv3.Version(CompactKey), "=", last.version)
	announce := clientv3.OpPut(CompactKey, strconv.FormatInt(last.revision, 10))
	claim, err := c.client.Txn(ctx).If(untouched).Then(announce).Else(clientv3.OpGet(CompactKey)).Commit()
	if err != nil {
		return last, err
	}
	next := keyState{revision: claim.Header.GetRevision()}
	if !claim.Succeeded {
		for _, resp := range claim.Responses {
			next.version = firstValue(resp.GetResponseRange()).GetVersion()
		}
		return next, nil
	}
	next.version = last.version + 1
	if last.revision == 0 {
		return next, nil
	}
	_, err = c.client.Compact(ctx, last.revision)
	if errors.Is(err, rpctypes.ErrCompacted) {
		err = nil // Someone outside the protocol has done the work.
	}
	return next, err
}

// observe watches CompactKey. It reads the key again promptly after every disconnect, because a restore also rolls the
// compaction back.
func (c *Compactor) observe(ctx context.Context) {
	for {
		began := time.Now()
		err := c.follow(ctx)
		if ctx.Err() != nil || !group.Sleep(ctx, reopenEvery-time.Since(began)) {
			return
		}
		klog.V(2).InfoS("Reopening the watch on etcd's compactions", "err", err)
	}
}

func (c *Compactor) follow(ctx context.Context) error {
	now, err := readKey(ctx, c.client, CompactKey)
	if err != nil {
		return err
	}
	c.revision.Store(announced(firstValue(now)))
	create := &pb.WatchCreateRequest{Key: []byte(CompactKey), StartRevision: now.GetHeader().GetRevision() + 1}
	w, err := openWatch(ctx, c.client, c.streams, create, Timeout)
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
			c.revision.Store(announced(event.Kv))
		}
	}
}

// announced returns the revision in a value of CompactKey. It returns zero if the value is invalid, or was ahead of
// etcd when it was written.
func announced(kv *mvccpb.KeyValue) int64 {
	revision, err := strconv.ParseInt(string(kv.GetValue()), 10, 64)
	if err != nil || revision < 0 || revision > kv.GetModRevision() {
		return 0
	}
	return revision
}

// readKey reads one key linearizably, from a voting member.
func readKey(ctx context.Context, client *clientv3.Client, key string) (*pb.RangeResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	return clientv3.RetryKVClient(client).Range(ctx, &pb.RangeRequest{Key: []byte(key)}, grpc.WaitForReady(true))
}

// firstValue returns nil for a missing key.
func firstValue(resp *pb.RangeResponse) *mvccpb.KeyValue {
	if len(resp.GetKvs()) == 0 {
		return nil
	}
	return resp.Kvs[0]
}
