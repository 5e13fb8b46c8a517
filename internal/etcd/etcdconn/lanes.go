package etcdconn

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
)

const (
	// maxLanes bounds the clients for watches. Past it, a watch waits for room.
	maxLanes = 256
	// Opening a stream takes no round trip. So a connection is full if that has
	// not finished at fullAfter looks in a row. A single, longer look would
	// mistake a pause of this process for the same.
	lookEvery = 100 * time.Millisecond
	fullAfter = 4
)

var errFull = errors.New("the connection to etcd has no room for another stream")

// lanes are the clients that carry watch streams. At etcd's limit on a
// connection's streams, gRPC holds up every new call and does not say why. So
// watches keep off the connections of other calls, and move on when one is full.
// Any goroutine may use it.
//
// Invariant: until close, all has each lane that has a user, and never is empty.
type lanes struct {
	// dial is nil if the first lane is borrowed, and so is the only one.
	dial func() (*clientv3.Client, error)
	// endpoints is how many members each lane may take turns among.
	endpoints int

	mu     sync.Mutex
	all    []*lane
	closed bool
}

// lane is one client. The lock of its lanes guards the counts.
type lane struct {
	client *clientv3.Client
	// users counts the streams that are open or being opened, and open the former.
	users, open int
	// room is how many were open when the lane was last found full, or zero.
	room int
}

func newLanes(first *clientv3.Client, dial func() (*clientv3.Client, error)) *lanes {
	return &lanes{dial: dial, endpoints: len(first.Endpoints()), all: []*lane{{client: first}}}
}

// stream waits for a connection with room, and opens a stream that lasts as
// long as ctx. The caller must end ctx.
func (ls *lanes) stream(ctx context.Context) (pb.Watch_WatchClient, error) {
	for {
		l, err := ls.join()
		if err != nil {
			return nil, err
		}
		stream, err := ls.streamOn(ctx, l)
		if !errors.Is(err, errFull) {
			return stream, err
		}
	}
}

// streamOn opens a stream on a lane that the caller has joined, and leaves the
// lane when that fails or the stream ends.
func (ls *lanes) streamOn(ctx context.Context, l *lane) (pb.Watch_WatchClient, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	returned := make(chan struct{})
	var lookout sync.WaitGroup
	lookout.Go(func() {
		if ls.provesFull(l, returned) {
			cancel(errFull)
		}
	})
	stream, err := pb.NewWatchClient(l.client.ActiveConnection()).Watch(ctx,
		grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	close(returned)
	lookout.Wait()
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		cancel(err)
		ls.leave(l)
		return nil, err
	}
	ls.countOpen(l, 1)
	context.AfterFunc(ctx, func() {
		ls.countOpen(l, -1)
		ls.leave(l)
	})
	return stream, nil
}

// provesFull watches an attempt to open a stream, until that has returned.
func (ls *lanes) provesFull(l *lane, returned <-chan struct{}) bool {
	for looks := 0; ; {
		select {
		case <-returned:
			return false
		case <-time.After(lookEvery):
		}
		looks++
		if l.client.ActiveConnection().GetState() != connectivity.Ready {
			looks = 0
		}
		if looks >= fullAfter && ls.markFull(l) {
			return true
		}
	}
}

// markFull reports false if another lane would be no help.
func (ls *lanes) markFull(l *lane) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.dial == nil || l.open == 0 {
		return false
	}
	l.room = l.open
	return true
}

// join picks the first lane that may have room, so that the later ones drain.
func (ls *lanes) join() (*lane, error) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.closed {
		return nil, errors.New("the connections to etcd are closed")
	}
	at := slices.IndexFunc(ls.all, func(l *lane) bool { return l.room == 0 || l.users < l.room })
	if at < 0 && len(ls.all) < maxLanes {
		client, err := ls.dial()
		if err != nil {
			return nil, err
		}
		ls.all = append(ls.all, &lane{client: client})
	}
	if at < 0 {
		at = len(ls.all) - 1
	}
	ls.all[at].users++
	return ls.all[at], nil
}

func (ls *lanes) countOpen(l *lane, delta int) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l.open += delta
}

func (ls *lanes) leave(l *lane) {
	ls.mu.Lock()
	l.users--
	at := slices.Index(ls.all, l)
	// The first lane is no exception, as a stream that never ends may be on a later one.
	spare := at >= 0 && l.users == 0 && len(ls.all) > 1
	if spare {
		ls.all = slices.Delete(ls.all, at, at+1)
	}
	ls.mu.Unlock()
	if spare {
		closeClient(l.client)
	}
}

// close ends every stream. It is not for a borrowed lane.
func (ls *lanes) close() {
	ls.mu.Lock()
	all := ls.all
	ls.all = nil
	ls.closed = true
	ls.mu.Unlock()
	for _, l := range all {
		closeClient(l.client)
	}
}

func closeClient(client *clientv3.Client) {
	_ = client.Close() // Its error only says that its own context has ended.
}
