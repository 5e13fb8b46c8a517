package etcdconn

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/freshet-io/freshet/storage"
)

// Watch is one etcd watch on a gRPC stream of its own.
//
// The etcd client's watches will not do: they resume without telling, also
// across a restore, and they share streams, where one that is catching up makes
// etcd drop the progress requests of all.
//
// Invariant: it never resumes, so all its responses come from Member.
type Watch struct {
	// Member serves the stream, and was at Revision when it opened.
	Member   uint64
	Revision int64
	// Close ends the stream.
	Close context.CancelFunc

	// The cluster ID, the raft term and the count of outages when the watch opened.
	cluster, term uint64
	outages       int64

	stream  pb.Watch_WatchClient
	silence silence
	// suspect, if set, is told when progress requests stay unanswered.
	suspect func()
	// failed, if set, is told why the stream has broken.
	failed func(error)
}

// OpenWatch waits, for at most timeout, for a connection and then for a voting
// member to accept the watch.
func (c *Conn) OpenWatch(ctx context.Context, create *pb.WatchCreateRequest, timeout time.Duration) (*Watch, error) {
	w, err := openWatch(ctx, c.Client.Client, c.watches.stream, create, timeout)
	if err != nil {
		c.Probe.liveness.failed(err)
		return nil, err
	}
	w.suspect = func() { c.progress.suspect(string(create.Key)) }
	w.failed = c.Probe.liveness.failed
	w.outages = c.Probe.liveness.outages.Load()
	return w, nil
}

// streamOpener opens a stream that lasts as long as ctx.
type streamOpener func(ctx context.Context) (pb.Watch_WatchClient, error)

// openWatch opens its stream through open. It uses client only to count the endpoints.
func openWatch(ctx context.Context, client *clientv3.Client, open streamOpener, create *pb.WatchCreateRequest, timeout time.Duration) (*Watch, error) {
	deadline := time.Now().Add(timeout)
	var w *Watch
	err := RetryPastLearners(ctx, client, func() (err error) {
		w, err = offerWatch(ctx, open, create, deadline)
		return err
	})
	return w, err
}

// offerWatch asks one member. The deadline is only for its acceptance.
func offerWatch(ctx context.Context, open streamOpener, create *pb.WatchCreateRequest, deadline time.Time) (*Watch, error) {
	// A member that is cut off from its leader then ends the stream.
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	overdue := time.AfterFunc(time.Until(deadline), cancel)
	w := &Watch{Close: cancel}
	err := w.open(ctx, open, create)
	inTime := overdue.Stop()
	if !inTime {
		err = fmt.Errorf("waiting for etcd to accept a watch: %w", context.DeadlineExceeded)
	}
	if err != nil {
		cancel()
		return nil, err
	}
	return w, nil
}

func (w *Watch) open(ctx context.Context, open streamOpener, create *pb.WatchCreateRequest) (err error) {
	w.stream, err = open(ctx)
	if err != nil {
		return err
	}
	w.create(create)
	created, err := w.Next()
	if err != nil {
		return err
	}
	if !created.Created {
		return errors.New("etcd answered a new watch without confirming it")
	}
	w.Member = created.GetHeader().GetMemberId()
	w.cluster, w.term = created.GetHeader().GetClusterId(), created.GetHeader().GetRaftTerm()
	w.Revision = created.GetHeader().GetRevision()
	return nil
}

func (w *Watch) create(create *pb.WatchCreateRequest) {
	// When a send fails, the next receive has the reason.
	_ = w.stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}})
}

// Next returns etcd's next response. One goroutine may call it.
func (w *Watch) Next() (*pb.WatchResponse, error) {
	resp, err := w.stream.Recv()
	if err != nil && w.failed != nil {
		w.failed(err)
	}
	switch {
	case err != nil:
		return nil, err
	case resp.CompactRevision != 0:
		return nil, storage.CompactedError{Revision: resp.CompactRevision}
	case resp.Canceled:
		return nil, fmt.Errorf("%w: %s", ErrRefused, resp.CancelReason)
	case len(resp.Events) == 0 && resp.WatchId == clientv3.InvalidWatchID:
		// A periodic notification has the watch's id, and shows nothing about requests.
		w.silence.answered()
	}
	return resp, nil
}

// ErrRefused says that etcd itself ended a watch, so that a retry is of no use.
var ErrRefused = errors.New("etcd cancelled the watch")

// RequestProgress sends a progress request. One goroutine may call it.
func (w *Watch) RequestProgress() error {
	suspicious := w.silence.asked()
	if suspicious && w.suspect != nil {
		w.suspect()
	}
	return w.stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}})
}
