package etcd3

import (
	"bytes"
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/kube"
)

// Extension returns the storage methods that Kubernetes releases after v0.37 have added. It is for Freshet's own entry
// points, such as kube138.
func (s *Store) Extension() kube.Store { return extended{s} }

type extended struct{ store *Store }

func (e extended) base(key string, from kube.State, like runtime.Object) (base, error) {
	etcdKey, err := e.store.etcdKey(key)
	if err == nil {
		_, err = request.Blank(like)
	}
	return base{
		store: e.store, etcdKey: etcdKey, like: like,
		object: from.Object, revision: from.Revision, data: from.Data, stale: from.Stale, guessed: !from.Stored,
	}, err
}

func (e extended) UpdateOnce(ctx context.Context, key string, update kube.Update, out runtime.Object) (read *kube.State, err error) {
	base, err := e.base(key, update.From, out)
	if err != nil {
		return nil, err
	}
	base.mayBeMissing = update.MayBeMissing
	data, err := e.store.encodeForWrite(ctx, update.To)
	if err != nil {
		return nil, err
	}
	// The guess may be stale, so etcd must confirm a no-op.
	if base.guessed && base.holds(data) {
		if err := base.read(ctx); err != nil {
			return nil, err
		}
		read = &kube.State{Object: base.object, Revision: base.revision, Data: base.data, Stored: true, Stale: base.stale}
		if !bytes.Equal(data, base.data) {
			return read, apistorage.NewResourceVersionConflictsError(base.etcdKey, base.revision)
		}
	}
	if base.holds(data) {
		return read, e.store.decodeResult(ctx, base.etcdKey, data, base.revision, out)
	}

	resp, err := e.store.update(ctx, &base, data, update.TTL, false)
	switch {
	case err != nil:
		return read, err
	case !resp.Succeeded:
		return nil, apistorage.NewResourceVersionConflictsError(base.etcdKey, resp.Revision)
	}
	return read, e.store.decodeResult(ctx, base.etcdKey, data, resp.Revision, out)
}

func (e extended) DeleteOnce(ctx context.Context, key string, from kube.State, out runtime.Object) error {
	base, err := e.base(key, from, out)
	if err != nil {
		return err
	}
	resp, err := e.store.remove(ctx, &base, false)
	switch {
	case err != nil:
		return err
	case !resp.Succeeded:
		return apistorage.NewResourceVersionConflictsError(base.etcdKey, resp.Revision)
	}
	return e.store.decodeResult(ctx, base.etcdKey, base.data, resp.Revision, out)
}

func (e extended) WatchWithoutPrevious(ctx context.Context, key string, opts apistorage.ListOptions, tombstone kube.Tombstone) (watch.Interface, error) {
	return e.store.watch(ctx, key, opts, tombstone)
}
