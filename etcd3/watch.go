package etcd3

import (
	"cmp"
	"context"
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"
	utilflowcontrol "k8s.io/apiserver/pkg/util/flowcontrol"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/base/stream"
	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
	"github.com/freshet-io/freshet/internal/kube"
	"github.com/freshet-io/freshet/storage"
)

const (
	// backlogBytes bounds the responses that wait for one client. The last response may exceed it.
	backlogBytes = 32 << 20
	// backlogWait is the total time that a full backlog may block etcd's stream. The count restarts when the backlog
	// is empty.
	backlogWait = 500 * time.Millisecond
)

var errOverflow = errors.New("the client has fallen too far behind")

// resumes delays a watch's next feed, so that many watches cost little while etcd has no leader.
var resumes = group.Backoff{First: 200 * time.Millisecond, Last: 5 * time.Second, ResetAfter: 5 * time.Second}

// watcher serves one uncached watch from an etcd watch of its own. One goroutine owns it.
//
// Invariant: after the initial events, every change up to position has been sent.
type watcher struct {
	store *Store
	req   request.Watch
	opts  apistorage.ListOptions
	out   *stream.Stream
	// tombstone is nil, unless the watch does without previous values.
	tombstone kube.Tombstone

	// position is the revision after which a new feed starts.
	position int64
	// seen is the highest revision that etcd is known to have had.
	seen int64
}

// Watch reports the changes at or under key. Each call opens a watch on etcd. Watch needs no progress requests, so it
// serves a watch-list on any version of etcd. If the etcd watch breaks, Watch tries again after 200 ms, doubling up to
// 5 s.
func (s *Store) Watch(ctx context.Context, key string, opts apistorage.ListOptions) (watch.Interface, error) {
	return s.watch(ctx, key, opts, nil)
}

func (s *Store) watch(ctx context.Context, key string, opts apistorage.ListOptions, tombstone kube.Tombstone) (watch.Interface, error) {
	req, err := request.ParseWatch(s.resource.Prefix, key, opts)
	if err != nil {
		return nil, err
	}
	w := &watcher{store: s, req: req, opts: opts, tombstone: tombstone, position: req.Revision}
	// The client may be slow to read the initial events, and must not hold its priority and fairness seats that long.
	defer utilflowcontrol.WatchInitialized(ctx)
	if !req.Initial && req.Revision == 0 {
		// "From now" must be fixed before the caller can write again.
		current, err := s.GetCurrentResourceVersion(ctx)
		if err != nil {
			return stream.Failed(ctx, err), nil
		}
		w.position, w.seen = int64(current), int64(current)
	}
	w.out, ctx = stream.Open(ctx, s.watches, 0)
	go func() {
		err := w.run(ctx)
		w.out.End(err)
	}()
	return w.out, nil
}

// RequestWatchProgress asks etcd to report progress to the open watches that set ProgressNotify. It fails unless etcd
// is known to answer in order with its events.
func (s *Store) RequestWatchProgress(context.Context) error {
	if status, _ := s.Features().RequestWatchProgress(); status.State != feature.Supported {
		return errors.New(status.Reason)
	}
	for _, f := range s.listeners.Members() {
		f.RequestProgress()
	}
	return nil
}

func (w *watcher) run(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	forget := context.AfterFunc(w.store.watches.Context(), cancel)
	defer forget()

	if w.req.Initial {
		if err := w.sendInitial(ctx); err != nil {
			return err
		}
	}
	resumed := false
	resumes.Repeat(ctx, func() (done bool) {
		err = w.follow(ctx, resumed)
		resumed = true
		return err != nil
	})
	return err
}

func (w *watcher) sendInitial(ctx context.Context) error {
	if w.req.Revision > 0 {
		current, err := w.store.GetCurrentResourceVersion(ctx)
		if err != nil {
			return err
		}
		if int64(current) < w.req.Revision {
			return request.TooLarge(w.req.Revision, int64(current))
		}
	}
	w.out.Partial = true
	revision, err := w.store.Snapshot(ctx, w.req.Range, 0, func(item storage.Item) error {
		event, err := w.event(storage.Change{Item: &item, Created: true}, item.Revision)
		if err != nil || event.Type == "" {
			return err
		}
		return w.out.Send(ctx, event)
	})
	if errors.Is(err, storage.ErrCompacted) {
		return stream.Expired()
	}
	if err != nil {
		return err
	}
	w.position, w.seen = revision, revision
	w.out.Partial = false
	if w.req.List {
		return w.sendBookmark(ctx, true)
	}
	return nil
}

// follow sends events until the feed ends. It returns nil if a new feed may go on.
func (w *watcher) follow(ctx context.Context, resumed bool) error {
	f, err := w.store.follow(ctx, w.req.Range, storage.FeedOptions{After: w.position, Previous: w.tombstone == nil}, newQueue(responseBytes))
	if err != nil {
		return fatal(err)
	}
	defer f.Close()
	if resumed {
		current, err := w.store.GetCurrentResourceVersion(ctx)
		if err != nil {
			return fatal(err)
		}
		if int64(current) < w.seen {
			return apierrors.NewResourceExpired("etcd has gone back to an earlier revision")
		}
	}
	w.seen = max(w.seen, f.watch.Revision)
	if w.opts.ProgressNotify {
		remove := w.store.listeners.Add(f)
		defer remove()
	}
	for revisions := range f.Revisions() {
		for _, revision := range revisions {
			if err := w.send(ctx, revision); err != nil {
				return err
			}
		}
	}
	return fatal(f.Err())
}

// fillBacklog keeps reading a watch while its client is slow. etcd drops the events of a watch that is not read. It
// later recovers them by scanning the history of all keys, and accepts no write meanwhile. To avoid that scan, a watch
// that overflows its backlog is closed.
func fillBacklog(ctx context.Context, backlog *queue[*pb.WatchResponse], w *etcdconn.Watch) {
	defer w.Close()
	for {
		resp, err := w.Next()
		if backlog.held() == 0 {
			backlog.waited = 0
		}
		if err == nil && !backlog.awaitRoom(ctx, backlogBytes, backlogWait) {
			err = cmp.Or(ctx.Err(), errOverflow)
		}
		backlog.put(resp, err)
		if err != nil {
			return
		}
	}
}

func responseBytes(resp *pb.WatchResponse) int64 {
	bytes := int64(eventBytes)
	for _, event := range resp.GetEvents() {
		bytes += eventWeight(event)
	}
	return bytes
}

// fatal returns the error that the client gets when a feed ends with err. It returns nil if a new feed can resume.
func fatal(err error) error {
	switch {
	case errors.Is(err, storage.ErrCompacted):
		return stream.Expired()
	case errors.Is(err, errOverflow):
		return apierrors.NewResourceExpired(err.Error())
	case errors.Is(err, etcdconn.ErrRefused):
		return err
	}
	return nil
}

func (w *watcher) send(ctx context.Context, revision storage.Revision) error {
	if revision.Number < w.position {
		return nil // a member that lags may report progress below the position
	}
	// All of a revision is sent, or none.
	events := make([]watch.Event, 0, len(revision.Changes))
	for _, change := range revision.Changes {
		event, err := w.event(change, revision.Number)
		if err != nil {
			return err
		}
		if event.Type != "" {
			events = append(events, event)
		}
	}
	for i, event := range events {
		if err := w.out.Send(ctx, event); err != nil {
			return err
		}
		w.out.Partial = i+1 < len(events)
	}
	w.position = revision.Number
	w.seen = max(w.seen, revision.Number)
	if len(revision.Changes) == 0 && w.opts.ProgressNotify {
		return w.sendBookmark(ctx, false)
	}
	return nil
}

// event returns what a change looks like to this watch. Its type is empty if
// the selector hides the change.
func (w *watcher) event(change storage.Change, revision int64) (watch.Event, error) {
	matches, err := w.matches(change.Item)
	if err != nil {
		return watch.Event{}, err
	}
	if change.Item == nil && w.tombstone != nil {
		obj, err := w.tombstone(change.Key)
		if err != nil {
			return watch.Event{}, err
		}
		change.Previous = &storage.Item{Object: obj}
	}
	matched := !change.Created
	// Without a selector, an update needs nothing of the old value.
	if change.Item == nil || !w.opts.Predicate.Empty() {
		matched, err = w.matches(change.Previous)
		if err != nil {
			if change.Item == nil && w.store.gates.CorruptDeletion && corrupt.Is(err) {
				err = corrupt.Deleted(err)
			}
			return watch.Event{}, err
		}
	}
	event := watch.Event{Type: stream.Kind(matched, matches)}
	switch {
	case matches:
		event.Object = change.Item.Object
	case matched:
		event.Object = change.Previous.Object
		err = request.Versioner.UpdateObject(event.Object, uint64(revision))
	}
	return event, err
}

func (w *watcher) matches(item *storage.Item) (bool, error) {
	switch {
	case item == nil:
		return false, nil
	case item.Err != nil:
		return false, item.Err
	}
	return match(w.opts.Predicate, w.store.prefix+item.Key, item.Object)
}

func (w *watcher) sendBookmark(ctx context.Context, endsInitialEvents bool) error {
	event, err := stream.Bookmark(w.store.resource.New(), w.position, endsInitialEvents)
	if err != nil {
		return err
	}
	return w.out.Send(ctx, event)
}
