package etcd3

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/storage"
)

// Create stores obj at a key that does not exist yet. The key expires after ttl seconds, or never if ttl is zero. If
// out is not nil, it receives the stored object.
func (s *Store) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	etcdKey, err := s.etcdKey(key)
	if err != nil {
		return err
	}
	ctx, span := s.trace(ctx, "Create etcd3", key, typeOf(obj))
	defer span.End(request.Slow)

	if revision, err := request.Versioner.ObjectResourceVersion(obj); err == nil && revision != 0 {
		return apistorage.ErrResourceVersionSetOnCreate
	}
	data, err := s.encodeForWrite(ctx, obj)
	if err != nil {
		return err
	}
	stored, err := s.transformToStorage(ctx, etcdKey, data)
	if err != nil {
		return err
	}
	resp, err := s.put(ctx, "create", put{etcdKey: etcdKey, value: stored, ttl: ttl})
	markOutcome(ctx, "Txn call", err)
	switch {
	case err != nil:
		return err
	case !resp.Succeeded:
		return apistorage.NewKeyExistsError(etcdKey, 0)
	case out == nil:
		return nil
	}
	return s.decodeResult(ctx, etcdKey, data, resp.Revision, out)
}

// GuaranteedUpdate calls update on the object at key and stores the result. It calls update again after a conflict.
// seed may be nil, or a cached copy of the object that saves a read. The store may modify seed.
func (s *Store) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *apistorage.Preconditions, update apistorage.UpdateFunc, seed runtime.Object) error {
	return s.UpdateFrom(ctx, key, out, ignoreNotFound, preconditions, update, storage.Seed{Object: seed})
}

// UpdateFrom implements storage.Backend.
func (s *Store) UpdateFrom(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *apistorage.Preconditions, update apistorage.UpdateFunc, seed storage.Seed) error {
	etcdKey, err := s.etcdKey(key)
	if err != nil {
		return err
	}
	ctx, span := s.trace(ctx, "GuaranteedUpdate etcd3", key, typeOf(out))
	defer span.End(request.Slow)

	base := base{store: s, etcdKey: etcdKey, like: out, mayBeMissing: ignoreNotFound}
	if err := base.start(ctx, seed); err != nil {
		return err
	}
	span.AddEvent("initial value restored")
	for {
		data, ttl, err := s.propose(ctx, &base, preconditions, update)
		// etcd checks the revision only on a write. An error or a no-op may come from a stale seed, so confirm it.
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
			return s.decodeResult(ctx, etcdKey, data, base.revision, out)
		}

		resp, err := s.update(ctx, &base, data, ttl, true)
		if err != nil {
			return err
		}
		if resp.Succeeded {
			return s.decodeResult(ctx, etcdKey, data, resp.Revision, out)
		}
		if err := base.load(ctx, resp.KV, resp.Revision); err != nil {
			return err
		}
		span.AddEvent("Retry value restored")
	}
}

// propose returns the bytes that the caller wants in place of base.
func (s *Store) propose(ctx context.Context, base *base, preconditions *apistorage.Preconditions, update apistorage.UpdateFunc) (data []byte, ttl uint64, err error) {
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
	data, err = s.encodeForWrite(ctx, updated)
	return data, ttl, err
}

// Delete removes the object at key, and puts its last state in out. seed is as in GuaranteedUpdate. With
// opts.ExpectTransformOrDecodeError, Delete removes only a value that cannot be read, and does not set out.
func (s *Store) Delete(ctx context.Context, key string, out runtime.Object, preconditions *apistorage.Preconditions,
	validate apistorage.ValidateObjectFunc, seed runtime.Object, opts apistorage.DeleteOptions) error {
	return s.DeleteFrom(ctx, key, out, preconditions, validate, storage.Seed{Object: seed}, opts)
}

// DeleteFrom implements storage.Backend.
func (s *Store) DeleteFrom(ctx context.Context, key string, out runtime.Object, preconditions *apistorage.Preconditions,
	validate apistorage.ValidateObjectFunc, seed storage.Seed, opts apistorage.DeleteOptions) error {
	etcdKey, err := s.etcdKey(key)
	if err != nil {
		return err
	}
	ctx, span := s.trace(ctx, "Delete etcd3", key)
	defer span.End(request.Slow)

	base := base{store: s, etcdKey: etcdKey, like: out, mustBeCorrupt: opts.ExpectTransformOrDecodeError && s.gates.CorruptDeletion}
	if err := base.start(ctx, seed); err != nil {
		return err
	}
	// A seed with a digest has no data to decode the result from. Keep a copy, because validate may modify the seed.
	var seeded runtime.Object
	if base.digest != 0 {
		seeded = seed.Object.DeepCopyObject()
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

		resp, err := s.remove(ctx, &base, true)
		switch {
		case err != nil:
			return err
		case resp.Succeeded && base.mustBeCorrupt:
			return nil
		case resp.Succeeded && base.digest != 0:
			return errors.Join(request.Versioner.UpdateObject(seeded, uint64(resp.Revision)), request.Assign(out, seeded))
		case resp.Succeeded:
			return s.decodeResult(ctx, etcdKey, base.data, resp.Revision, out)
		}
		if err := base.load(ctx, resp.KV, resp.Revision); err != nil {
			return err
		}
	}
}
