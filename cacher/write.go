package cacher

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"
)

// Create writes to the backend.
func (c *Cacher) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	return c.backend.Create(ctx, key, obj, out, ttl)
}

// GuaranteedUpdate writes to the backend. It starts from the cached object,
// and ignores the caller's cachedExistingObject.
func (c *Cacher) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *apistorage.Preconditions, update apistorage.UpdateFunc, _ runtime.Object) error {
	return c.backend.UpdateFrom(ctx, key, out, ignoreNotFound, preconditions, update, c.server.Seed(key, out))
}

// Delete deletes in the backend. It starts from the cached object,
// and ignores the caller's cachedExistingObject.
func (c *Cacher) Delete(ctx context.Context, key string, out runtime.Object, preconditions *apistorage.Preconditions,
	validate apistorage.ValidateObjectFunc, _ runtime.Object, opts apistorage.DeleteOptions) error {
	return c.backend.DeleteFrom(ctx, key, out, preconditions, validate, c.server.Seed(key, out), opts)
}
