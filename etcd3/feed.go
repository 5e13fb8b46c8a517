package etcd3

import (
	"context"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/semaphore"
	"k8s.io/apiserver/pkg/storage/etcd3/metrics"

	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
	"github.com/freshet-io/freshet/storage"
)

// A feed stops reading from etcd while it holds inFlight pieces, or queueBytes of stored values. A piece has about
// pieceBytes. A revision is never split, so a large revision can exceed both sizes.
const (
	inFlight   = 16
	queueBytes = 4 << 20
	pieceBytes = 1 << 20
	// eventBytes is the overhead of an event, on top of its key and values.
	eventBytes = 256
)

// feed turns one etcd watch into whole revisions. etcd never splits a revision across responses. The feed cuts each
// response into pieces of whole revisions. Workers decode the pieces in parallel, and deliver them in order.
//
// Invariant: a piece holds its weight of the semaphore room from before it is decoded until it is delivered.
type feed struct {
	*storage.Pipe
	store *Store
	watch *etcdconn.Watch
	// read returns the watch's next response.
	read    func() (*pb.WatchResponse, error)
	opts    storage.FeedOptions
	slots   decodeSlots
	room    *semaphore.Weighted
	running sync.WaitGroup
}

// Follow implements storage.Source.
func (s *Store) Follow(ctx context.Context, r storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	if opts.Until > 0 {
		return s.replay(ctx, r, opts)
	}
	f, err := s.follow(ctx, r, opts, nil)
	if err != nil {
		return nil, err
	}
	return f, nil
}

// follow opens a feed. backlog is nil for a cache. A client's watch needs a backlog, because a client may pause for
// any time.
func (s *Store) follow(ctx context.Context, r storage.Range, opts storage.FeedOptions, backlog *queue[*pb.WatchResponse]) (*feed, error) {
	w, err := s.openWatch(ctx, r, opts)
	if err != nil {
		return nil, err
	}
	f := &feed{store: s, watch: w, read: w.Next, opts: opts, slots: s.newDecodeSlots(), room: semaphore.NewWeighted(queueBytes)}
	f.Pipe, ctx = storage.NewPipe(ctx)
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, w.Close)
	if backlog != nil {
		f.read = backlog.next
		f.running.Go(func() { fillBacklog(ctx, backlog, w) })
	}
	f.running.Go(func() { f.sendProgressRequests(ctx) })
	f.Start(func() error {
		defer f.running.Wait()
		defer cancel()
		return f.receive(ctx)
	})
	return f, nil
}

func (s *Store) openWatch(ctx context.Context, r storage.Range, opts storage.FeedOptions) (*etcdconn.Watch, error) {
	create := func(start int64) *pb.WatchCreateRequest {
		req := &pb.WatchCreateRequest{Key: []byte(s.prefix + r.Key), StartRevision: start, PrevKv: opts.Previous, ProgressNotify: true}
		// Only a replay asks for fragments: etcd's work on them is quadratic in the number of small events.
		req.Fragment = opts.Until > 0
		if r.Recursive {
			req.RangeEnd = []byte(clientv3.GetPrefixRangeEnd(s.prefix + r.Key))
		}
		return req
	}
	if opts.Until > 0 && opts.After > 0 {
		return s.conn.OpenWatch(ctx, create(opts.After), s.timeout) // See below: a replay has history.
	}
	w, err := s.conn.OpenWatch(ctx, create(opts.After+1), s.timeout)
	if err != nil || w.Revision <= opts.After || opts.After == 0 {
		return w, err
	}
	// There is history to replay. If etcd was compacted at exactly the first revision, an old etcd accepts the watch
	// and omits that revision's deletions. It does refuse a watch from one revision earlier, so start there. Doing so
	// always would add 100 ms to every watch that has nothing to replay.
	w.Close()
	return s.conn.OpenWatch(ctx, create(opts.After), s.timeout)
}

var _ storage.MonitoredFeed = (*feed)(nil)

func (f *feed) SilentSince() time.Time { return f.store.conn.SilentSince(f.watch) }

func (f *feed) Continues(earlier storage.Feed) bool {
	other, ok := earlier.(*feed)
	return ok && f.store.conn.StayedUp(other.watch, f.watch)
}

// sendProgressRequests passes the consumer's progress requests on, if the etcd member can be trusted with them.
func (f *feed) sendProgressRequests(ctx context.Context) {
	allowed := f.store.conn.Probe.Gate(f.watch.Member)
	if f.opts.ExpectProgressRequests {
		allowed() // This has the member checked before a reader waits for that.
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.ProgressRequests():
		}
		if allowed() && f.watch.RequestProgress() != nil {
			return // the receiver learns why
		}
	}
}

// receive returns once every piece has been delivered or dropped.
func (f *feed) receive(ctx context.Context) error {
	workers := newWorkers(inFlight, &f.running)
	defer workers.close()
	lastDelivered := make(chan struct{})
	close(lastDelivered)
	defer func() { <-lastDelivered }()
	for p, err := range f.pieces {
		if err == nil {
			err = f.room.Acquire(ctx, p.weight)
		}
		if err != nil {
			return err
		}
		previous, delivered := lastDelivered, make(chan struct{})
		lastDelivered = delivered
		workers.do(func() {
			f.deliver(ctx, p, previous)
			f.room.Release(p.weight)
			close(delivered)
		})
	}
	return nil
}

// deliver decodes a piece, and sends it once the previous piece has been sent. Both steps fail only if the feed is
// closed.
func (f *feed) deliver(ctx context.Context, p piece, previous <-chan struct{}) {
	revisions, err := f.store.decodeEvents(ctx, f.slots, p.events, p.received)
	if len(p.events) == 0 {
		revisions = []storage.Revision{{Number: p.progress, Received: p.received}}
	}
	<-previous
	if err == nil {
		_ = f.Send(revisions...)
	}
}

// piece is a run of whole revisions or, without events, a progress report.
type piece struct {
	events   []*mvccpb.Event
	progress int64
	received time.Time
	// weight is its stored size, but at most queueBytes.
	weight int64
}

// pieces reads the watch. An error is its last element.
func (f *feed) pieces(yield func(piece, error) bool) {
	for {
		events, progress, err := f.next()
		if err != nil {
			f.Break()
			yield(piece{}, err)
			return
		}
		received := time.Now()
		if progress != 0 && !yield(piece{progress: progress, received: received}, nil) {
			return
		}
		for len(events) > 0 {
			count, bytes := firstPiece(events)
			p := piece{events: slices.Clone(events[:count]), received: received, weight: min(bytes, queueBytes)}
			// Clear the delivered events, so that the rest of a large response does not keep them in memory.
			clear(events[:count])
			events = events[count:]
			if !yield(p, nil) {
				return
			}
		}
	}
}

// firstPiece measures the events up to the end of the revision that reaches pieceBytes.
func firstPiece(events []*mvccpb.Event) (count int, bytes int64) {
	for i, event := range events {
		if bytes >= pieceBytes && event.Kv.ModRevision != events[i-1].Kv.ModRevision {
			return i, bytes
		}
		bytes += eventWeight(event)
	}
	return len(events), bytes
}

func eventWeight(event *mvccpb.Event) int64 { return eventBytes + payloadBytes(event) }

// payloadBytes is the size of an event's key, value and previous value.
func payloadBytes(event *mvccpb.Event) int64 {
	return int64(len(event.Kv.Key) + len(event.Kv.Value) + len(event.PrevKv.GetValue()))
}

// next returns the wanted events of one response, or the progress that it reports.
func (f *feed) next() (events []*mvccpb.Event, progress int64, err error) {
	resp, err := f.read()
	if err != nil {
		return nil, 0, err
	}
	if len(resp.Events) == 0 {
		metrics.RecordEtcdBookmark(f.store.name)
		return nil, resp.GetHeader().GetRevision(), nil
	}
	// The header of a response with events may be ahead of those events, so it does not count as progress.
	events = resp.Events
	for len(events) > 0 && events[0].Kv.ModRevision <= f.opts.After {
		events = events[1:]
	}
	for _, event := range events {
		metrics.RecordEtcdEvent(f.store.name)
		if f.opts.Previous && !created(event) && event.PrevKv == nil {
			return nil, 0, storage.CompactedError{Revision: event.Kv.ModRevision}
		}
	}
	return events, 0, nil
}

func created(event *mvccpb.Event) bool {
	return event.Type == mvccpb.Event_PUT && event.Kv.CreateRevision == event.Kv.ModRevision
}
