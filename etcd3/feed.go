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

// A feed stops reading while it holds inFlight pieces, or queueBytes of stored
// values. One revision is never split, so it may be larger than either size.
const (
	inFlight   = 16
	queueBytes = 4 << 20
	pieceBytes = 1 << 20
	// eventBytes is what an event weighs besides its key and values.
	eventBytes = 256
)

// feed turns one etcd watch into whole revisions. etcd never splits a revision
// across responses, and the feed cuts those into pieces of whole revisions. Each
// piece is decoded by one worker, which then waits for its turn to deliver.
//
// Invariant: a piece holds its weight in room from before it is decoded until it is delivered.
type feed struct {
	store *Store
	watch *etcdconn.Watch
	opts  storage.FeedOptions
	slots decodeSlots
	room  *semaphore.Weighted

	out      chan []storage.Revision
	err      error // written before out is closed
	progress chan struct{}
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

// Follow implements storage.Source.
func (s *Store) Follow(ctx context.Context, r storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	if opts.Until > 0 {
		return s.replay(ctx, r, opts)
	}
	ctx, cancel := context.WithCancel(ctx)
	w, err := s.openWatch(ctx, r, opts)
	if err != nil {
		cancel()
		return nil, err
	}
	f := &feed{
		store: s, watch: w, opts: opts, slots: s.newDecodeSlots(), cancel: cancel,
		room: semaphore.NewWeighted(queueBytes),
		out:  make(chan []storage.Revision), progress: make(chan struct{}, 1),
	}
	f.running.Go(func() { f.receive(ctx) })
	f.running.Go(func() { f.sendProgressRequests(ctx) })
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
		return s.conn.OpenWatch(ctx, create(opts.After), s.patience) // See below: a replay has history.
	}
	w, err := s.conn.OpenWatch(ctx, create(opts.After+1), s.patience)
	if err != nil || w.Revision <= opts.After || opts.After == 0 {
		return w, err
	}
	// There is history to replay. If that was compacted at exactly its first
	// revision, old etcd accepts the watch and omits that revision's deletions.
	// From one revision earlier, it refuses. Starting there always would cost a
	// watch that has nothing to replay 100 ms.
	w.Close()
	return s.conn.OpenWatch(ctx, create(opts.After), s.patience)
}

func (f *feed) Revisions() <-chan []storage.Revision { return f.out }

func (f *feed) Err() error { return f.err }

func (f *feed) Close() {
	f.cancel()
	f.running.Wait()
}

func (f *feed) RequestProgress() {
	select {
	case f.progress <- struct{}{}:
	default:
	}
}

// sendProgressRequests is the only code that sends one to a store's etcd.
func (f *feed) sendProgressRequests(ctx context.Context) {
	allowed := f.store.conn.Probe.Gate(f.watch.Member)
	if f.opts.ExpectProgressRequests {
		allowed() // This has the member checked before a reader waits for that.
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.progress:
		}
		if allowed() && f.watch.RequestProgress() != nil {
			return // the receiver learns why
		}
	}
}

func (f *feed) receive(ctx context.Context) {
	workers := workers{jobs: make(chan func()), running: &f.running}
	defer close(workers.jobs)
	turn := make(chan struct{})
	close(turn)
	for p, err := range f.pieces {
		if err == nil {
			err = f.room.Acquire(ctx, p.weight)
		}
		if err != nil {
			f.err = err
			break
		}
		mine, next := turn, make(chan struct{})
		turn = next
		workers.do(func() {
			f.deliver(ctx, p, mine)
			f.room.Release(p.weight)
			close(next)
		})
	}
	<-turn
	f.watch.Close()
	close(f.out)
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
			// The rest of a large response must not keep what has been delivered.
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
		bytes += int64(eventBytes + len(event.Kv.Key) + len(event.Kv.Value) + len(event.PrevKv.GetValue()))
	}
	return len(events), bytes
}

// deliver decodes a piece, and hands it over once turn is closed.
func (f *feed) deliver(ctx context.Context, p piece, turn <-chan struct{}) {
	revisions := []storage.Revision{{Number: p.progress, Received: p.received}}
	if len(p.events) > 0 {
		revisions = f.decode(ctx, p.events, p.received)
	}
	// Once one piece is dropped, so is every later one.
	<-turn
	if ctx.Err() == nil {
		select {
		case f.out <- revisions:
		case <-ctx.Done():
		}
	}
}

// workers start as they are needed, and then stay: a new goroutine spends as
// long on growing its stack as on decoding.
type workers struct {
	jobs    chan func()
	started int
	running *sync.WaitGroup
}

func (w *workers) do(job func()) {
	select {
	case w.jobs <- job:
		return
	default:
	}
	if w.started < inFlight {
		w.started++
		w.running.Go(func() {
			for job := range w.jobs {
				job()
			}
		})
	}
	w.jobs <- job
}

// next returns the wanted events of one response, or the progress that it reports.
func (f *feed) next() (events []*mvccpb.Event, progress int64, err error) {
	resp, err := f.watch.Next()
	if err != nil {
		return nil, 0, err
	}
	if len(resp.Events) == 0 {
		metrics.RecordEtcdBookmark(f.store.name)
		return nil, resp.GetHeader().GetRevision(), nil
	}
	// The header of a response with events may be ahead of them: it is no progress.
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

// decode returns nil if ctx ends.
func (f *feed) decode(ctx context.Context, events []*mvccpb.Event, received time.Time) []storage.Revision {
	changes := make([]storage.Change, len(events))
	err := f.slots.each(ctx, len(events), func(i int) {
		event, change := events[i], &changes[i]
		if event.Type == mvccpb.Event_PUT {
			change.Item = new(f.store.item(ctx, event.Kv))
		}
		if event.PrevKv != nil {
			change.Previous = new(f.store.item(ctx, event.PrevKv))
		}
		change.Key, change.Created = f.store.key(event.Kv), created(event)
	})
	if err != nil {
		return nil
	}
	var revisions []storage.Revision
	for first, i := 0, 0; i < len(events); i++ {
		if number := events[i].Kv.ModRevision; i+1 == len(events) || events[i+1].Kv.ModRevision != number {
			revisions = append(revisions, storage.Revision{Number: number, Changes: changes[first : i+1], Received: received})
			first = i + 1
		}
	}
	return revisions
}
