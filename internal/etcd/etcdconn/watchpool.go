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
	"k8s.io/apiserver/pkg/storage/storagebackend"
)

const (
	// maxWatchClients bounds the clients for watches. Past it, a watch waits for room.
	maxWatchClients = 256
	// Opening a stream takes no round trip. So a connection is full if that has
	// not finished at fullAfter checks in a row. A single, longer check would
	// mistake a pause of this process for the same.
	checkEvery = 100 * time.Millisecond
	fullAfter  = 4
)

var errFull = errors.New("the connection to etcd has no room for another stream")

// watchPool has the clients that carry watch streams. When a connection reaches etcd's limit on streams, gRPC silently
// blocks every new call on it. So watches do not share connections with other calls, and move to a new client when a
// connection is full. It is safe for concurrent use.
//
// Invariant: until close, all has each client that has a user, and at most one that has none.
type watchPool struct {
	transport storagebackend.TransportConfig

	mu     sync.Mutex
	all    []*watchClient
	closed bool
}

// watchClient is one client. The pool's lock guards its counts.
type watchClient struct {
	client *clientv3.Client
	// users counts the streams that are open or being opened. open counts only the open streams.
	users, open int
	// room is the number of streams that were open when the client was last found full, or zero.
	room int
}

// stream waits for a connection with room, and opens a stream that lasts as
// long as ctx. The caller must end ctx.
func (p *watchPool) stream(ctx context.Context) (pb.Watch_WatchClient, error) {
	for {
		c, err := p.join()
		if err != nil {
			return nil, err
		}
		stream, err := p.streamOn(ctx, c)
		if !errors.Is(err, errFull) {
			return stream, err
		}
	}
}

// streamOn opens a stream on a client that the caller has joined, and leaves the
// client when that fails or the stream ends.
func (p *watchPool) streamOn(ctx context.Context, c *watchClient) (pb.Watch_WatchClient, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	returned := make(chan struct{})
	var checker sync.WaitGroup
	checker.Go(func() {
		if p.provesFull(c, returned) {
			cancel(errFull)
		}
	})
	stream, err := openStream(ctx, c.client)
	close(returned)
	checker.Wait()
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		cancel(err)
		p.leave(c)
		return nil, err
	}
	p.countOpen(c, 1)
	context.AfterFunc(ctx, func() {
		p.countOpen(c, -1)
		p.leave(c)
	})
	return stream, nil
}

func openStream(ctx context.Context, client *clientv3.Client) (pb.Watch_WatchClient, error) {
	return pb.NewWatchClient(client.ActiveConnection()).Watch(ctx, grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32))
}

// provesFull reports whether opening a stream blocks for so long that the connection must be full.
func (p *watchPool) provesFull(c *watchClient, returned <-chan struct{}) bool {
	for checks := 0; ; {
		select {
		case <-returned:
			return false
		case <-time.After(checkEvery):
		}
		checks++
		if c.client.ActiveConnection().GetState() != connectivity.Ready {
			checks = 0
		}
		if checks >= fullAfter && p.markFull(c) {
			return true
		}
	}
}

// markFull records the client's limit. It reports false if the client has no open stream, because another client would
// then be no help.
func (p *watchPool) markFull(c *watchClient) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.open == 0 {
		return false
	}
	c.room = c.open
	return true
}

// join picks the first client that may have room, so that the later ones drain.
func (p *watchPool) join() (*watchClient, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, errors.New("the connections to etcd are closed")
	}
	at := slices.IndexFunc(p.all, func(c *watchClient) bool { return c.room == 0 || c.users < c.room })
	if at < 0 && len(p.all) < maxWatchClients {
		client, err := Dial(p.transport)
		if err != nil {
			return nil, err
		}
		p.all = append(p.all, &watchClient{client: client.Client})
	}
	if at < 0 {
		at = len(p.all) - 1
	}
	p.all[at].users++
	return p.all[at], nil
}

func (p *watchPool) countOpen(c *watchClient, delta int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.open += delta
}

func (p *watchPool) leave(c *watchClient) {
	p.mu.Lock()
	c.users--
	at := slices.Index(p.all, c)
	// The first client is no exception, as a stream that never ends may be on a later one.
	spare := at >= 0 && c.users == 0 && len(p.all) > 1
	if spare {
		p.all = slices.Delete(p.all, at, at+1)
	}
	p.mu.Unlock()
	if spare {
		closeClient(c.client)
	}
}

// close ends every stream.
func (p *watchPool) close() {
	p.mu.Lock()
	all := p.all
	p.all = nil
	p.closed = true
	p.mu.Unlock()
	for _, c := range all {
		closeClient(c.client)
	}
}

func closeClient(client *clientv3.Client) {
	_ = client.Close() // Its error only says that its own context has ended.
}
