package etcd3

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	apietcd3 "k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/etcd3/metrics"
)

// leases lets objects with about the same expiry share a lease. A lease is granted for a little longer than the TTL,
// and is reused during that slack.
//
// Invariant: unless it is revoked, lease id lasts at least until expires.
type leases struct {
	config apietcd3.LeaseManagerConfig

	// lock guards the fields below. It is a channel, so that a cancelled request
	// can stop waiting.
	lock    chan struct{}
	id      clientv3.LeaseID
	expires time.Time
	// objects counts the writes that have been given id.
	objects int64
}

// get returns a lease that lasts at least ttl seconds. It never reuses lost,
// which is a lease that the caller found to be gone.
func (l *leases) get(ctx context.Context, client clientv3.Lease, ttl int64, lost clientv3.LeaseID) (clientv3.LeaseID, error) {
	select {
	case l.lock <- struct{}{}:
		defer func() { <-l.lock }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	slack := max(0, min(ttl/20, l.config.ReuseDurationSeconds))
	limit := l.config.MaxObjectCount
	if limit <= 0 {
		limit = apietcd3.NewDefaultLeaseManagerConfig().MaxObjectCount
	}
	now := time.Now()
	spare := l.expires.Sub(now).Seconds() - float64(ttl)
	if l.id != lost && l.objects < limit && spare >= 0 && spare <= float64(slack) {
		l.objects++
		return l.id, nil
	}

	granted, err := client.Grant(ctx, ttl+slack)
	if err != nil {
		return 0, err
	}
	if l.objects > 0 {
		metrics.UpdateLeaseObjectCount(l.objects)
	}
	l.id = granted.ID
	l.expires = now.Add(time.Duration(ttl+slack) * time.Second)
	l.objects = 1
	return l.id, nil
}
