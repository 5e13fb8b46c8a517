package cacher

import (
	"context"
	"errors"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/request"
)

// Get reads a copy of one object into out. Without a resource version it reads
// the backend, which is as quick as finding out whether the cache is fresh.
func (c *Cacher) Get(ctx context.Context, key string, opts apistorage.GetOptions, out runtime.Object) error {
	if _, err := request.ParseRange(c.config.ResourcePrefix, key, false); err != nil {
		return err
	}
	age, err := request.ParseAge(opts.ResourceVersion)
	if err != nil {
		return err
	}
	if age.Latest || !c.root.Contains(key) || !c.view.Load().filled() {
		return c.backend.Get(ctx, key, opts, out)
	}
	ctx, span := c.trace(ctx, "cacher.Get", key)
	defer span.End(slowRequest)

	v, err := c.await(ctx, age)
	switch {
	case errors.Is(err, errLagging) && !c.fallbacks.Allow():
		return c.tooManyRequests(err)
	case unanswerable(err):
		return c.backend.Get(ctx, key, opts, out)
	case err != nil:
		return err
	}
	switch e := v.state.Get(key); {
	case e == nil && opts.IgnoreNotFound:
		return runtime.SetZeroValue(out)
	case e == nil:
		return apistorage.NewKeyNotFoundError(key, v.revision)
	case e.Fault != nil:
		return c.backend.Get(ctx, key, opts, out) // the fault may have passed
	default:
		return request.Assign(out, e.Object.DeepCopyObject())
	}
}

// Create writes to the backend.
func (c *Cacher) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	return c.backend.Create(ctx, key, obj, out, ttl)
}

// GuaranteedUpdate writes to the backend, starting from the cached object in
// place of the caller's guess.
func (c *Cacher) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *apistorage.Preconditions, update apistorage.UpdateFunc, _ runtime.Object) error {
	return c.backend.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions, update, c.seed(key, out))
}

// Delete deletes in the backend, starting from the cached object in place of
// the caller's guess.
func (c *Cacher) Delete(ctx context.Context, key string, out runtime.Object, preconditions *apistorage.Preconditions,
	validate apistorage.ValidateObjectFunc, _ runtime.Object, opts apistorage.DeleteOptions) error {
	return c.backend.Delete(ctx, key, out, preconditions, validate, c.seed(key, out), opts)
}

// seed returns a copy of the cached object, or nil. A view that is not live
// gives none: after a restore its revision could match another content.
func (c *Cacher) seed(key string, like runtime.Object) runtime.Object {
	v := c.view.Load()
	if !v.live() {
		return nil
	}
	if e := v.state.Get(key); e != nil && e.Fault == nil && reflect.TypeOf(e.Object) == reflect.TypeOf(like) {
		return e.Object.DeepCopyObject()
	}
	return nil
}
