package etcd3

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/freshet-io/freshet/internal/base/request"
)

// Create stores obj at a key that does not exist yet, for ttl seconds or, with
// zero, for good. If out is not nil, it receives what was stored.
func (s *Store) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	etcdKey, err := s.etcdKey(key)
	if err != nil {
		return err
	}
	ctx, span := s.trace(ctx, "Create etcd3", key)
	defer span.End(slowRequest)

	if revision, err := request.Versioner.ObjectResourceVersion(obj); err == nil && revision != 0 {
		return apistorage.ErrResourceVersionSetOnCreate
	}
	data, err := s.encode(obj)
	if err != nil {
		return err
	}
	resp, err := s.put(ctx, "create", etcdKey, data, 0, ttl)
	switch {
	case err != nil:
		return err
	case !resp.Succeeded:
		return apistorage.NewKeyExistsError(etcdKey, 0)
	case out == nil:
		return nil
	}
	return s.decodeInto(ctx, etcdKey, data, resp.Revision, out)
}

// GuaranteedUpdate stores what update makes of the object at key, and calls it
// again after a conflict. seed, if not nil, is a guess at the current object
// that saves a read; the store may change it.
func (s *Store) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *apistorage.Preconditions, update apistorage.UpdateFunc, seed runtime.Object) error {
	etcdKey, err := s.etcdKey(key)
	if err != nil {
		return err
	}
	ctx, span := s.trace(ctx, "GuaranteedUpdate etcd3", key)
	defer span.End(slowRequest)

	base := base{store: s, etcdKey: etcdKey, like: out, mayBeMissing: ignoreNotFound}
	if err := base.start(ctx, seed); err != nil {
		return err
	}
	for {
		data, ttl, err := s.propose(&base, preconditions, update)
		// Only a write is checked by etcd. Any other outcome must not rest on a guess.
		if err != nil || base.holds(data) {
			moved, readErr := base.confirm(ctx)
			if readErr != nil {
				return readErr
			}
			if moved {
				continue
			}
		}
		if err != nil {
			return err
		}
		if base.holds(data) {
			return s.decodeInto(ctx, etcdKey, data, base.revision, out)
		}

		resp, err := s.put(ctx, "update", etcdKey, data, base.revision, ttl)
		if err != nil {
			return err
		}
		if resp.Succeeded {
			return s.decodeInto(ctx, etcdKey, data, resp.Revision, out)
		}
		span.AddEvent("Retrying after a conflict")
		if err := base.load(ctx, resp.KV); err != nil {
			return err
		}
	}
}

// propose returns the bytes that the caller wants in place of base.
func (s *Store) propose(base *base, preconditions *apistorage.Preconditions, update apistorage.UpdateFunc) (data []byte, ttl uint64, err error) {
	if err := preconditions.Check(base.etcdKey, base.object); err != nil {
		return nil, 0, err
	}
	updated, wantedTTL, err := update(base.object, apistorage.ResponseMeta{ResourceVersion: uint64(base.revision)})
	if err != nil {
		return nil, 0, err
	}
	if wantedTTL != nil {
		ttl = *wantedTTL
	}
	data, err = s.encode(updated)
	return data, ttl, err
}

// Delete removes the object at key, and puts its last state in out. seed is as
// in GuaranteedUpdate. With opts.ExpectTransformOrDecodeError it removes only a
// value that cannot be read, and leaves out alone.
func (s *Store) Delete(ctx context.Context, key string, out runtime.Object, preconditions *apistorage.Preconditions,
	validate apistorage.ValidateObjectFunc, seed runtime.Object, opts apistorage.DeleteOptions) error {
	etcdKey, err := s.etcdKey(key)
	if err != nil {
		return err
	}
	ctx, span := s.trace(ctx, "Delete etcd3", key)
	defer span.End(slowRequest)

	base := base{store: s, etcdKey: etcdKey, like: out, mustBeCorrupt: opts.ExpectTransformOrDecodeError && s.gates.CorruptDeletion}
	if err := base.start(ctx, seed); err != nil {
		return err
	}
	// A seed with a digest has no data to decode the result from, and validate may change it.
	var seeded runtime.Object
	if base.digest != 0 {
		seeded = seed.DeepCopyObject()
	}
	for {
		refusal := preconditions.Check(etcdKey, base.object)
		if refusal == nil && validate != nil {
			refusal = validate(ctx, base.object)
		}
		if refusal != nil {
			moved, err := base.confirm(ctx)
			if err != nil {
				return err
			}
			if moved {
				continue
			}
			return refusal
		}

		began := time.Now()
		resp, err := s.client.Kubernetes.OptimisticDelete(ctx, etcdKey, base.revision, kubernetes.DeleteOptions{GetOnFailure: true})
		s.record(ctx, "delete", began, err)
		switch {
		case err != nil:
			return err
		case resp.Succeeded && base.mustBeCorrupt:
			return nil
		case resp.Succeeded && base.digest != 0:
			return errors.Join(request.Versioner.UpdateObject(seeded, uint64(resp.Revision)), request.Assign(out, seeded))
		case resp.Succeeded:
			return s.decodeInto(ctx, etcdKey, base.data, resp.Revision, out)
		}
		if err := base.load(ctx, resp.KV); err != nil {
			return err
		}
	}
}

// encode clears obj's resource version, which is never stored, and returns its bytes.
func (s *Store) encode(obj runtime.Object) ([]byte, error) {
	if err := request.Versioner.PrepareObjectForStorage(obj); err != nil {
		return nil, fmt.Errorf("preparing the object for storage: %w", err)
	}
	return runtime.Encode(s.codec, obj)
}

// put writes data if the key was last written at revision; zero stands for a missing key.
func (s *Store) put(ctx context.Context, verb, etcdKey string, data []byte, revision int64, ttl uint64) (kubernetes.PutResponse, error) {
	sealed, err := s.transformer.TransformToStorage(ctx, data, value.DefaultContext(etcdKey))
	if err != nil {
		return kubernetes.PutResponse{}, apistorage.NewInternalError(err)
	}
	opts := kubernetes.PutOptions{GetOnFailure: verb == "update"}
	for retried := false; ; retried = true {
		if ttl != 0 {
			// The bound prevents an overflow, and is still more than etcd grants.
			seconds := int64(min(ttl, clientv3.MaxLeaseTTL+1))
			opts.LeaseID, err = s.leases.get(ctx, s.client, seconds, opts.LeaseID)
			if err != nil {
				return kubernetes.PutResponse{}, err
			}
		}
		began := time.Now()
		resp, err := s.client.Kubernetes.OptimisticPut(ctx, etcdKey, sealed, revision, opts)
		s.record(ctx, verb, began, err)
		// A restore or a revocation can take away the lease that is being reused.
		if retried || !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return resp, err
		}
	}
}
