package cacher

import (
	"context"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/request"
)

// Create writes to the backend.
func (c *Cacher) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	return c.backend.Create(ctx, key, obj, out, ttl)
}

// GuaranteedUpdate writes to the backend, starting from the cached object in
// place of the caller's guess.
func (c *Cacher) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *apistorage.Preconditions, update apistorage.UpdateFunc, _ runtime.Object) error {
	ctx, seed := c.seed(ctx, key, out)
	return c.backend.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions, update, seed)
}

// Delete deletes in the backend, starting from the cached object in place of
// the caller's guess.
func (c *Cacher) Delete(ctx context.Context, key string, out runtime.Object, preconditions *apistorage.Preconditions,
	validate apistorage.ValidateObjectFunc, _ runtime.Object, opts apistorage.DeleteOptions) error {
	ctx, seed := c.seed(ctx, key, out)
	return c.backend.Delete(ctx, key, out, preconditions, validate, seed, opts)
}

// seed returns a copy of the cached object, or nil if that is not of like's type.
// The context carries its digest.
func (c *Cacher) seed(ctx context.Context, key string, like runtime.Object) (context.Context, runtime.Object) {
	guess, digest := c.engine.Guess(key)
	if reflect.TypeOf(guess) != reflect.TypeOf(like) {
		return ctx, nil
	}
	return request.WithSeedDigest(ctx, guess, digest), guess
}
