package etcd3

// This file has the steps of one attempt to write.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.opentelemetry.io/otel/attribute"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/freshet-io/freshet/internal/base/request"
)

// encode clears obj's resource version, which is never stored, and returns its bytes.
func (s *Store) encode(obj runtime.Object) ([]byte, error) {
	if err := request.Versioner.PrepareObjectForStorage(obj); err != nil {
		return nil, fmt.Errorf("PrepareObjectForStorage failed: %w", err)
	}
	return runtime.Encode(s.codec, obj)
}

// encodeForWrite is encode, as a step of the request's trace.
func (s *Store) encodeForWrite(ctx context.Context, obj runtime.Object) ([]byte, error) {
	request.Mark(ctx, "About to Encode")
	data, err := s.encode(obj)
	markOutcome(ctx, "Encode", err, attribute.Int("len", len(data)))
	return data, err
}

// transformToStorage applies the transformer.
func (s *Store) transformToStorage(ctx context.Context, etcdKey string, data []byte) ([]byte, error) {
	stored, err := s.transformer.TransformToStorage(ctx, data, value.DefaultContext(etcdKey))
	markOutcome(ctx, "TransformToStorage", err)
	if err != nil {
		return nil, apistorage.NewInternalError(err)
	}
	return stored, nil
}

// update writes data if the key is still at base's revision. With reread, a conflict returns the current value.
func (s *Store) update(ctx context.Context, base *base, data []byte, ttl uint64, reread bool) (kubernetes.PutResponse, error) {
	stored, err := s.transformToStorage(ctx, base.etcdKey, data)
	if err != nil {
		return kubernetes.PutResponse{}, err
	}
	request.Mark(ctx, "Transaction prepared")
	resp, err := s.put(ctx, "update", put{etcdKey: base.etcdKey, value: stored, over: base.revision, ttl: ttl, reread: reread})
	if err != nil {
		markOutcome(ctx, "Txn call", err)
		return resp, err
	}
	request.Mark(ctx, "Txn call completed")
	request.Mark(ctx, "Transaction committed")
	return resp, nil
}

// remove deletes the key if it is still at base's revision. With reread, a conflict returns the current value.
func (s *Store) remove(ctx context.Context, base *base, reread bool) (kubernetes.DeleteResponse, error) {
	began := time.Now()
	resp, err := s.client.Kubernetes.OptimisticDelete(ctx, base.etcdKey, base.revision, kubernetes.DeleteOptions{GetOnFailure: reread})
	s.record(ctx, "delete", began, err)
	return resp, err
}

// put is a write that succeeds only if the key was last written at a given revision.
type put struct {
	etcdKey string
	value   []byte
	// over is that revision, or zero for a missing key.
	over   int64
	ttl    uint64
	reread bool
}

func (s *Store) put(ctx context.Context, verb string, p put) (resp kubernetes.PutResponse, err error) {
	opts := kubernetes.PutOptions{GetOnFailure: p.reread}
	for retried := false; ; retried = true {
		if p.ttl != 0 {
			// The bound prevents an overflow, and is still more than etcd grants.
			seconds := int64(min(p.ttl, clientv3.MaxLeaseTTL+1))
			opts.LeaseID, err = s.leases.get(ctx, s.client, seconds, opts.LeaseID)
			if err != nil {
				return resp, err
			}
		}
		began := time.Now()
		resp, err = s.client.Kubernetes.OptimisticPut(ctx, p.etcdKey, p.value, p.over, opts)
		s.record(ctx, verb, began, err)
		// A restore or a revocation can take away the lease that is being reused.
		if retried || !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return resp, err
		}
	}
}
