package etcdconn

import (
	"context"
	"errors"
	"fmt"
	"math"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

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

	stream pb.Watch_WatchClient
}

// OpenWatch waits for a connection, and then for etcd to accept the watch.
func OpenWatch(ctx context.Context, client *clientv3.Client, create *pb.WatchCreateRequest) (w *Watch, err error) {
	// A member that is cut off from its leader then ends the stream.
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer func() {
		if err != nil {
			cancel()
		}
	}()
	w = &Watch{Close: cancel}
	w.stream, err = pb.NewWatchClient(client.ActiveConnection()).Watch(ctx,
		grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return nil, err
	}
	// When a send fails, the next receive has the reason.
	_ = w.stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}})
	created, err := w.Next()
	if err != nil {
		return nil, err
	}
	if !created.Created {
		return nil, errors.New("etcd answered a new watch without confirming it")
	}
	w.Member = created.GetHeader().GetMemberId()
	w.Revision = created.GetHeader().GetRevision()
	return w, nil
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
	}
	return resp, nil
}

// ErrRefused says that etcd itself ended a watch, so that a retry is of no use.
var ErrRefused = errors.New("etcd cancelled the watch")

// RequestProgress sends a progress request. One goroutine may call it.
func (w *Watch) RequestProgress() error {
	return w.stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}})
}
