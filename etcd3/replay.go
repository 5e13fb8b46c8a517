package etcd3

import (
	"cmp"
	"context"
	"io"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
	"github.com/freshet-io/freshet/storage"
)

const (
	// askEvery is how often a replay requests progress. The answer shows that the history has no more events.
	askEvery = 25 * time.Millisecond
	// quietTime is how long etcd may be silent before a replay delivers what it has read. It is well above syncTick.
	quietTime = 300 * time.Millisecond
	// heldPerEvent is the memory overhead of an event, on top of its key and values.
	heldPerEvent = 512
)

// replay is a feed of etcd's history, within the transport's budget.
//
// A replay decodes nothing until it has read to its end, or etcd has gone silent. So a replay that exceeds the budget
// has cost no decoding.
//
// Invariant: every event in (opts.After, through] is in pending or has been delivered.
type replay struct {
	*storage.Pipe
	store *Store
	watch *etcdconn.Watch
	opts  storage.FeedOptions
	meter *replayMeter

	// These belong to the producer, until it has ended.
	pending []*mvccpb.Event
	through int64
	// seen has the keys that have had an event.
	seen sets.Set[string]
	held int64
}

func (s *Store) replay(ctx context.Context, scope storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	meter, err := s.admitReplay(ctx, opts)
	if err != nil {
		return nil, err
	}
	if err := s.checkDefinition(ctx, opts.After); err != nil {
		return nil, err
	}
	w, err := s.openWatch(ctx, scope, opts)
	if err != nil {
		return nil, err
	}
	r := &replay{store: s, watch: w, opts: opts, meter: meter, through: opts.After, seen: sets.New[string]()}
	r.Pipe, ctx = storage.NewPipe(ctx)
	r.Start(func() error {
		defer func() { r.pending, r.seen = nil, nil }()
		if err := r.read(ctx); err != nil {
			return err
		}
		return cmp.Or(r.deliver(ctx), io.EOF)
	})
	return r, nil
}

func (r *replay) Close() {
	r.Pipe.Close()
	r.store.conn.Budget.Bytes.Release(r.held)
	r.held = 0
}

// read returns nil once it has every event up to opts.Until. It closes the watch, so that etcd sends no more.
func (r *replay) read(ctx context.Context) error {
	responses, failed := make(chan *pb.WatchResponse), make(chan error, 1)
	receiver := group.New()
	defer receiver.Close()
	defer r.watch.Close()
	receiver.Go(func(ctx context.Context) { failed <- r.receive(ctx, responses) })
	mayAsk := r.store.conn.Probe.Gate(r.watch.Member)
	ticker := time.NewTicker(askEvery)
	defer ticker.Stop()

	r.meter.start()
	for r.through < r.opts.Until {
		var err error
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case err = <-failed:
		case resp := <-responses:
			err = r.take(resp)
		case <-ticker.C:
			err = r.askAndFlush(ctx, mayAsk())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// receive passes etcd's responses on.
func (r *replay) receive(ctx context.Context, responses chan<- *pb.WatchResponse) error {
	for {
		resp, err := r.watch.Next()
		if err != nil {
			return err
		}
		select {
		case responses <- resp:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// askAndFlush asks for progress where that is allowed. If etcd stays quiet, it delivers what has been read.
func (r *replay) askAndFlush(ctx context.Context, mayAsk bool) error {
	if mayAsk {
		_ = r.watch.RequestProgress() // The receiver learns of a failure.
	}
	if r.meter.waited() < quietTime {
		return nil
	}
	affordable := r.meter.quiet(mayAsk)
	if err := r.deliver(ctx); err != nil {
		return err
	}
	if !affordable {
		return storage.OverBudgetError{Revision: r.opts.Until, Bound: boundTime}
	}
	r.meter.start()
	return nil
}

// take adds a response to what is pending.
func (r *replay) take(resp *pb.WatchResponse) error {
	history := len(resp.Events) > 0 && resp.Events[0].Kv.ModRevision <= r.opts.Until
	affordable := r.meter.heard(history, resp.Fragment)
	if len(resp.Events) == 0 {
		r.reach(resp.GetHeader().GetRevision())
		return nil
	}
	for _, event := range resp.Events {
		revision := event.Kv.ModRevision
		r.reach(revision - 1)
		if revision <= r.opts.After || revision > r.opts.Until {
			continue
		}
		if err := r.hold(event); err != nil {
			return err
		}
	}
	// A fragment may end inside a revision.
	if !resp.Fragment {
		r.reach(resp.Events[len(resp.Events)-1].Kv.ModRevision)
	}
	if !affordable && r.through < r.opts.Until {
		return storage.OverBudgetError{Revision: r.opts.Until, Bound: boundTime}
	}
	return nil
}

func (r *replay) reach(revision int64) { r.through = min(max(r.through, revision), r.opts.Until) }

func (r *replay) hold(event *mvccpb.Event) error {
	if r.opts.Previous && !created(event) && event.PrevKv == nil {
		return storage.CompactedError{Revision: event.Kv.ModRevision}
	}
	// The consumer already has the previous value, from the key's last event.
	if r.seen.Has(string(event.Kv.Key)) {
		event.PrevKv = nil
	}
	r.seen.Insert(string(event.Kv.Key))
	bytes := heldPerEvent + payloadBytes(event)
	if !r.store.conn.Budget.Bytes.TryAcquire(bytes) {
		// A watcher that needs only the later half of the remaining history may still fit the budget.
		return storage.OverBudgetError{Revision: (r.through + r.opts.Until + 1) / 2, Bound: boundBytes}
	}
	r.held += bytes
	r.pending = append(r.pending, event)
	return nil
}

// deliver decodes and sends the revisions that are whole, a few at a time, and then the progress.
func (r *replay) deliver(ctx context.Context) error {
	slots := r.store.newDecodeSlots()
	for count := r.nextPiece(); count > 0; count = r.nextPiece() {
		revisions, err := r.store.decodeEvents(ctx, slots, r.pending[:count], time.Now())
		clear(r.pending[:count])
		r.pending = r.pending[count:]
		if err := cmp.Or(err, r.Send(revisions...)); err != nil {
			return err
		}
	}
	return r.Send(storage.Revision{Number: r.through, Received: time.Now()})
}

// nextPiece returns how many pending events to decode next. They end at the end of a revision.
func (r *replay) nextPiece() int {
	for i, event := range r.pending {
		revision := event.Kv.ModRevision
		if revision > r.through || i >= decodeRun && revision != r.pending[i-1].Kv.ModRevision {
			return i
		}
	}
	return len(r.pending)
}
