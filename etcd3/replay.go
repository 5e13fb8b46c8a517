package etcd3

import (
	"cmp"
	"context"
	"io"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
	"github.com/freshet-io/freshet/storage"
)

const (
	// askEvery is how often a replay asks for progress, which tells that a history has no more to give.
	askEvery = 25 * time.Millisecond
	// quietTime is when a replay that hears nothing hands over what it has. It is well above syncTick.
	quietTime = 300 * time.Millisecond
	// heldPerEvent is what an event takes beside its keys and values.
	heldPerEvent = 512
)

// replay is a feed of etcd's history, within the transport's budget.
//
// It decodes nothing until it has read to its end, or etcd has fallen quiet. So
// a replay that goes over the budget has cost no decoding.
//
// Invariant: every event in (opts.After, through] is in pending or has been delivered.
type replay struct {
	store *Store
	watch *etcdconn.Watch
	opts  storage.FeedOptions
	meter *replayMeter

	// These belong to run.
	pending []*mvccpb.Event
	through int64
	values  replayValues
	held    int64

	out chan []storage.Revision
	// err is written before out is closed.
	err     error
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (s *Store) replay(ctx context.Context, scope storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	meter, err := s.admitReplay(ctx, opts)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	w, err := s.openWatch(ctx, scope, opts)
	if err != nil {
		cancel()
		return nil, err
	}
	r := &replay{store: s, watch: w, opts: opts, meter: meter, through: opts.After, out: make(chan []storage.Revision), cancel: cancel}
	r.values = newReplayValues(s)
	r.running.Go(func() {
		r.err = r.run(ctx)
		r.pending, r.values = nil, replayValues{}
		close(r.out)
	})
	return r, nil
}

func (r *replay) Revisions() <-chan []storage.Revision { return r.out }

func (r *replay) Err() error { return r.err }

// RequestProgress has nothing to add: a replay asks by itself.
func (r *replay) RequestProgress() {}

func (r *replay) Close() {
	r.cancel()
	r.running.Wait()
	r.store.conn.Budget.Release(r.held)
	r.held = 0
}

func (r *replay) run(ctx context.Context) error {
	err := r.read(ctx)
	if err != nil {
		return err
	}
	return cmp.Or(r.deliver(ctx), io.EOF)
}

// read returns nil once it has everything. It ends the watch, so that etcd sends no more.
func (r *replay) read(ctx context.Context) error {
	defer r.watch.Close()
	responses, failed, stop := r.receive(ctx)
	defer stop()
	mayAsk := r.store.conn.Probe.Gate(r.watch.Member)
	ticker := time.NewTicker(askEvery)
	defer ticker.Stop()

	r.meter.start()
	for r.through < r.opts.Until {
		var err error
		select {
		case err = <-failed:
		case resp := <-responses:
			err = r.take(resp)
		case <-ticker.C:
			err = r.urge(ctx, mayAsk())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// receive passes etcd's responses on, and then the error that ended them.
func (r *replay) receive(ctx context.Context) (_ <-chan *pb.WatchResponse, _ <-chan error, stop func()) {
	ctx, stop = context.WithCancel(ctx)
	responses, failed := make(chan *pb.WatchResponse), make(chan error, 1)
	r.running.Go(func() {
		for ctx.Err() == nil {
			resp, err := r.watch.Next()
			if err != nil {
				failed <- err
				return
			}
			select {
			case responses <- resp:
			case <-ctx.Done():
			}
		}
		failed <- ctx.Err()
	})
	return responses, failed, stop
}

// urge asks for progress where that is allowed. What has been read does not wait for the answer.
func (r *replay) urge(ctx context.Context, mayAsk bool) error {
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
	bytes := heldPerEvent + r.values.add(event)
	fits := r.store.conn.Budget.Hold(bytes)
	if !fits {
		// Those who need only the later half may still be served.
		return storage.OverBudgetError{Revision: (r.through + r.opts.Until + 1) / 2, Bound: boundBytes}
	}
	r.held += bytes
	r.pending = append(r.pending, event)
	return nil
}

// deliver decodes and sends the revisions that are whole, a few at a time, and then the progress.
func (r *replay) deliver(ctx context.Context) error {
	for {
		count := r.nextPiece()
		revisions, err := r.values.decode(ctx, r.pending[:count])
		if err != nil {
			return err
		}
		clear(r.pending[:count])
		r.pending = r.pending[count:]
		if count == 0 {
			revisions = []storage.Revision{{Number: r.through, Received: time.Now()}}
		}
		select {
		case r.out <- revisions:
		case <-ctx.Done():
			return ctx.Err()
		}
		if count == 0 {
			return nil
		}
	}
}

// nextPiece counts the pending events to decode next. It ends with a revision.
func (r *replay) nextPiece() int {
	for i, event := range r.pending {
		revision := event.Kv.ModRevision
		if revision > r.through || i >= decodeRun && revision != r.pending[i-1].Kv.ModRevision {
			return i
		}
	}
	return len(r.pending)
}
