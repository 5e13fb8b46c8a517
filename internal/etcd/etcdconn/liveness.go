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

// liveness tracks which endpoints have stopped answering, and counts the outages in which no endpoint was reachable.
// It uses only the probe's results and the state of the connections, so it costs etcd nothing. It is safe for
// concurrent use.
type liveness struct {
	outages atomic.Int64

	mu sync.Mutex
	// silent has the endpoints whose last question got no answer.
	silent map[string]silentEndpoint
	// allSince is zero unless every endpoint is silent.
	allSince time.Time
}

type silentEndpoint struct {
	// member is the ID of the last member that answered at the endpoint.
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

// failed records a watch's error. A member without a leader counts as an outage, because it may keep the connection
// open while the other members are restored.
func (l *liveness) failed(err error) {
	if errors.Is(rpctypes.Error(err), rpctypes.ErrNoLeader) {
		l.outages.Add(1)
	}
}

// unanswered records that an endpoint has not answered a probe. endpoints is the number of all endpoints.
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

// StayedUp reports whether the same cluster was reachable for the whole time between the opening of two watches. If
// so, it cannot have been restored, because a restore stops the cluster.
func (c *Conn) StayedUp(earlier, later *Watch) bool {
	// The connections to a single endpoint break together, and may be back before the outage is counted.
	several := len(c.Client.Endpoints()) > 1
	sameCluster := earlier.cluster == later.cluster && earlier.term <= later.term
	return several && sameCluster && earlier.outages == later.outages
}
