package etcdconn

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/storage"
)

const (
	// learnerTries bounds how often one watch is offered to a learner.
	learnerTries = 30
	// learnerPause bounds a random pause between tries. Without it, watches that
	// open together could keep each other's turns.
	learnerPause = 10 * time.Millisecond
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

	stream  pb.Watch_WatchClient
	silence silence
	// suspect, if set, is told when progress requests stay unanswered.
	suspect func()
}

// OpenWatch waits, for at most patience, for a connection and then for a voting
// member to accept the watch.
func (c *Conn) OpenWatch(ctx context.Context, create *pb.WatchCreateRequest, patience time.Duration) (*Watch, error) {
	w, err := openWatch(ctx, c.hearing.lanes, create, patience)
	if err != nil {
		return nil, err
	}
	w.suspect = c.hearing.suspect
	return w, nil
}

func openWatch(ctx context.Context, ls *lanes, create *pb.WatchCreateRequest, patience time.Duration) (*Watch, error) {
	deadline := time.Now().Add(patience)
	for tries := 1; ; tries++ {
		w, err := offerWatch(ctx, ls, create, deadline)
		// The client retries no stream by itself, but gives the next one to the next member.
		if !FromLearner(err) || ls.endpoints == 1 || tries == learnerTries {
			return w, err
		}
		if tries >= ls.endpoints && !group.Sleep(ctx, rand.N(learnerPause)) {
			return nil, ctx.Err()
		}
	}
}

// offerWatch asks one member. The deadline is only for its acceptance.
func offerWatch(ctx context.Context, ls *lanes, create *pb.WatchCreateRequest, deadline time.Time) (*Watch, error) {
	// A member that is cut off from its leader then ends the stream.
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	overdue := time.AfterFunc(time.Until(deadline), cancel)
	w := &Watch{Close: cancel}
	err := w.open(ctx, ls, create)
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

func (w *Watch) open(ctx context.Context, ls *lanes, create *pb.WatchCreateRequest) (err error) {
	w.stream, err = ls.stream(ctx)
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
