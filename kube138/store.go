package freshet

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/internal/base/request"
)

// These two stores embed the root module's types, so that package view finds their methods.
type (
	cachedStore struct {
		*cacher.Cacher
		attempts
	}
	rawStore struct {
		*etcd3.Store
		attempts
		newObject func() runtime.Object
		identify  apistorage.ReverseKeyFunc
	}
)

func newCachedStore(cached *cacher.Cacher, store *etcd3.Store) apistorage.Interface {
	return cachedStore{cached, attempts{store.Extension()}}
}

func newRawStore(store *etcd3.Store, newObject func() runtime.Object, identify apistorage.ReverseKeyFunc) apistorage.Interface {
	return rawStore{store, attempts{store.Extension()}, newObject, identify}
}

// Get leaves the error for a malformed resource version unwrapped, as v0.38 does.
func (s rawStore) Get(ctx context.Context, key string, opts apistorage.GetOptions, out runtime.Object) error {
	if _, err := request.ParseAge(opts.ResourceVersion); err != nil {
		return err
	}
	return s.Store.Get(ctx, key, opts, out)
}

// checkWatch refuses a selector on a watch without previous values, which the selector would need.
// Upstream's conformance suite demands this error text.
func checkWatch(opts apistorage.ListOptions) error {
	if opts.WatchWithoutPrevKV && !opts.Predicate.Empty() {
		return apierrors.NewInternalError(errors.New("watchWithoutPrevKV requires an empty predicate"))
	}
	return nil
}

// Watch sends whole objects even with WatchWithoutPrevKV, because the cache has them anyway.
func (s cachedStore) Watch(ctx context.Context, key string, opts apistorage.ListOptions) (watch.Interface, error) {
	if err := checkWatch(opts); err != nil {
		return nil, err
	}
	return s.Cacher.Watch(ctx, key, opts)
}

func (s rawStore) Watch(ctx context.Context, key string, opts apistorage.ListOptions) (watch.Interface, error) {
	if err := checkWatch(opts); err != nil {
		return nil, err
	}
	switch {
	case !opts.WatchWithoutPrevKV:
		return s.Store.Watch(ctx, key, opts)
	case s.identify == nil:
		return nil, apierrors.NewInternalError(errors.New("a watch without previous values needs a reverse key function"))
	}
	return s.Extension().WatchWithoutPrevious(ctx, key, opts, s.tombstone)
}

// tombstone returns an object that has only the name and namespace of a key.
func (s rawStore) tombstone(key string) (runtime.Object, error) {
	name, namespace, err := s.identify(key)
	if err != nil {
		return nil, fmt.Errorf("naming the object that was deleted at %q: %w", key, err)
	}
	obj := s.newObject()
	metadata, err := meta.Accessor(obj)
	if err != nil {
		return nil, err
	}
	metadata.SetName(name)
	metadata.SetNamespace(namespace)
	return obj, nil
}
