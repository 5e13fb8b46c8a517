package etcdconn

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"k8s.io/klog/v2"
)

// liveness tells which endpoints have stopped answering, and counts the times
// that none was in reach. It learns that from the probe's cycles and from the
// connections, so it costs etcd nothing. Any goroutine may use it.
type liveness struct {
	outages atomic.Int64

	mu sync.Mutex
	// silent has the endpoints whose last question got no answer.
	silent map[string]silentEndpoint
	// allSince is zero unless every endpoint is silent.
	allSince time.Time
}

type silentEndpoint struct {
	// member is the last that answered there.
	member uint64
	since  time.Time
}

// countOutages notices each time that a client loses its last connection.
func (l *liveness) countOutages(ctx context.Context, conn *grpc.ClientConn) {
	for state := conn.GetState(); conn.WaitForStateChange(ctx, state); state = conn.GetState() {
		if state == connectivity.Ready {
			l.outages.Add(1)
		}
	}
}

// failed takes a watch's error. A member without a leader counts as an outage: it
// may keep the connection open while the others are restored.
func (l *liveness) failed(err error) {
	if errors.Is(rpctypes.Error(err), rpctypes.ErrNoLeader) {
		l.outages.Add(1)
	}
}

// unanswered records that an endpoint, one of so many, has ignored a question.
func (l *liveness) unanswered(endpoint string, member uint64, asked time.Time, endpoints int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known := l.silent[endpoint]; known {
		return
	}
	klog.ErrorS(nil, "An etcd endpoint does not answer", "endpoint", endpoint)
	l.silent[endpoint] = silentEndpoint{member, asked}
	if len(l.silent) >= endpoints {
		l.allSince = asked
		l.outages.Add(1)
	}
}

func (l *liveness) answered(endpoint string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if was, known := l.silent[endpoint]; known {
		klog.InfoS("An etcd endpoint answers again", "endpoint", endpoint, "silentFor", time.Since(was.since).Round(time.Second))
		delete(l.silent, endpoint)
		l.allSince = time.Time{}
	}
}

func (l *liveness) silentSince(member uint64) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, endpoint := range l.silent {
		if endpoint.member == member {
			return endpoint.since
		}
	}
	return l.allSince
}

// SilentSince is when the member that serves a watch stopped answering, or zero.
func (c *Conn) SilentSince(w *Watch) time.Time { return c.Probe.liveness.silentSince(w.Member) }

// StayedUp reports whether one cluster was in reach all the time from the opening
// of one watch to that of a later one. A restore stops it.
func (c *Conn) StayedUp(earlier, later *Watch) bool {
	// A lone endpoint's connections break together, and may be back before that is counted.
	several := len(c.Client.Endpoints()) > 1
	sameCluster := earlier.cluster == later.cluster && earlier.term <= later.term
	return several && sameCluster && earlier.outages == later.outages
}
