package embedded

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
)

const (
	// DefaultQuota is etcd's default.
	DefaultQuota = 2 << 30
	// MinQuota has room for etcd's largest request in the tenth that a Keeper keeps free.
	MinQuota = 16 << 20
	// MaxQuota bounds the address space that etcd maps at its start.
	MaxQuota = 64 << 30

	// checkEvery is as often as etcd commits, which is when its sizes change.
	checkEvery = 100 * time.Millisecond
	// A defragmentation stops reads and writes. So the next one waits for
	// pauseFactor times as long as it took, and for minPause at least.
	pauseFactor = 9
	minPause    = time.Second
	// retryAfter follows a failure, such as that of a full disk.
	retryAfter = 10 * time.Second
	// stepTimeout bounds the requests of one step.
	stepTimeout = 10 * time.Minute
)

// KeeperConfig says what a Keeper may do.
type KeeperConfig struct {
	// KeepHistory forbids compactions.
	KeepHistory bool
	// AwaitReaders is called before a compaction. It gives the caches a bounded time to reach the revision.
	AwaitReaders func(ctx context.Context, revision int64)
	// Remedy tells the owner of a full store what to do.
	Remedy string
}

// Keeper keeps a member under its quota.
//
// The quota applies to the size of the file. A compaction frees pages that etcd reuses, so a timely compaction keeps
// the file from growing. Only a defragmentation shrinks the file. Once a write has hit the quota, etcd raises an
// alarm, and refuses all writes but deletions until the alarm is cleared. The keeper logs each of these steps:
//   - When a third of the room that the last compaction left is used, it compacts the older half of the history. If
//     that room was under half of the quota, it compacts all history.
//   - When the file is over 90% of the quota, and a tenth of the quota is free inside it, it defragments.
//   - Under an alarm, if the file is over 90%, it compacts all history and defragments. Once the file is below 90%, it
//     clears the alarm. Otherwise it logs "The embedded etcd is full" once, and tries again after each deletion.
//
// Each compaction is announced in etcdconn.CompactKey. Under an alarm, that write waits until the alarm is cleared.
//
// One goroutine at a time may call Step or Run. Anyone may call Check.
type Keeper struct {
	server *etcdserver.EtcdServer
	config KeeperConfig
	quota  int64

	// floor is the fewest bytes that were in use since the last compaction.
	floor int64
	// nextDefrag is the earliest time for the next defragmentation.
	nextDefrag time.Time
	// fullAt is the revision at which nothing could be freed, or zero.
	fullAt int64
	// unannounced says that the last compaction is not in etcdconn.CompactKey yet.
	unannounced bool
}

// NewKeeper returns a keeper that has done nothing yet.
func NewKeeper(server *etcdserver.EtcdServer, config KeeperConfig) *Keeper {
	return &Keeper{server: server, config: config, quota: server.Cfg.QuotaBackendBytes}
}

// Check fails while the member refuses writes for lack of space.
func (k *Keeper) Check() error {
	if !k.alarmed() {
		return nil
	}
	return fmt.Errorf("the quota of %d MiB is used up: %s", k.quota>>20, k.config.Remedy)
}

// Run calls Step until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	for group.Sleep(ctx, checkEvery) {
		if !k.Step(ctx) {
			group.Sleep(ctx, retryAfter)
		}
	}
}

// Step does what is due. It logs a failure, and reports whether there was none.
func (k *Keeper) Step(ctx context.Context) bool {
	step := k.prevent
	if k.alarmed() {
		step = k.recoverSpace
	}
	bounded, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	err := step(bounded)
	if err != nil && ctx.Err() == nil {
		klog.ErrorS(err, "Making room in the embedded etcd failed")
	}
	return err == nil
}

// prevent makes room while writes still work.
func (k *Keeper) prevent(ctx context.Context) error {
	if k.unannounced {
		k.announce(ctx, k.compacted())
	}
	used := k.server.Backend().SizeInUse()
	k.floor = min(k.floor, used)
	// The floor holds the history that the last compaction spared. With a third on top of it,
	// history settles at half of the room that the objects leave. The other half is for
	// the writes that come in the meantime, and for free pages too scattered to be used.
	if used > k.floor+(k.quota-k.floor)/3 {
		revision := k.server.KV().Rev()
		if k.floor < k.quota/2 {
			// There is room for the newer half of the history, which clients may still need.
			revision -= (revision - k.compacted()) / 2
		}
		k.floor = used
		return k.compact(ctx, revision)
	}
	worthwhile := k.server.Backend().Size()-used >= k.quota/10
	if k.tight() && worthwhile && time.Now().After(k.nextDefrag) {
		return k.defragment()
	}
	return nil
}

// recoverSpace clears the alarm if there is room, or if it can make some.
func (k *Keeper) recoverSpace(ctx context.Context) error {
	if k.tight() {
		revision := k.server.KV().Rev()
		if revision == k.fullAt || time.Now().Before(k.nextDefrag) {
			return nil
		}
		if err := k.compact(ctx, revision); err != nil {
			return err
		}
		if err := k.defragment(); err != nil {
			return err
		}
		if k.tight() {
			k.noteFull(revision)
			return nil
		}
	}
	_, err := k.server.Alarm(ctx, &pb.AlarmRequest{
		Action: pb.AlarmRequest_DEACTIVATE, Alarm: pb.AlarmType_NOSPACE, MemberID: uint64(k.server.MemberID()),
	})
	if err != nil {
		return fmt.Errorf("clearing the alarm: %w", err)
	}
	k.fullAt = 0
	klog.InfoS("The embedded etcd takes writes again")
	return nil
}

func (k *Keeper) noteFull(revision int64) {
	if k.fullAt == 0 {
		klog.ErrorS(k.Check(), "The embedded etcd is full", "bytes", k.server.Backend().Size())
	}
	k.fullAt = revision
}

func (k *Keeper) compact(ctx context.Context, revision int64) error {
	if k.config.KeepHistory || revision <= k.compacted() {
		return nil
	}
	k.config.AwaitReaders(ctx, revision)
	k.announce(ctx, revision)
	_, err := k.server.Compact(ctx, &pb.CompactionRequest{Revision: revision, Physical: true})
	if errors.Is(err, mvcc.ErrCompacted) {
		return nil // The periodic compaction came first.
	}
	if err != nil {
		return fmt.Errorf("compacting: %w", err)
	}
	klog.InfoS("Compacted the embedded etcd to stay under its quota", "revision", revision)
	return nil
}

// announce writes CompactKey. Under an alarm the write fails, and a later step repeats it.
func (k *Keeper) announce(ctx context.Context, revision int64) {
	_, err := k.server.Put(ctx, &pb.PutRequest{Key: []byte(etcdconn.CompactKey), Value: strconv.AppendInt(nil, revision, 10)})
	k.unannounced = err != nil
}

func (k *Keeper) defragment() error {
	before := k.server.Backend().Size()
	began := time.Now()
	err := k.server.Defragment()
	k.nextDefrag = time.Now().Add(max(minPause, pauseFactor*time.Since(began)))
	if err != nil {
		return fmt.Errorf("defragmenting: %w", err)
	}
	klog.InfoS("Defragmented the embedded etcd", "bytesBefore", before, "bytes", k.server.Backend().Size())
	return nil
}

// tight reports whether the file leaves less than a tenth of the quota.
func (k *Keeper) tight() bool { return k.server.Backend().Size() > k.quota-k.quota/10 }

func (k *Keeper) compacted() int64 { return max(0, k.server.KV().FirstRev()) }

func (k *Keeper) alarmed() bool {
	return slices.ContainsFunc(k.server.Alarms(), func(a *pb.AlarmMember) bool { return a.Alarm == pb.AlarmType_NOSPACE })
}
