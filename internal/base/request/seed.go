package request

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
)

type seedKey struct{}

type seedDigest struct {
	seed   runtime.Object
	digest uint32
}

// WithSeedDigest tells a store the storage.Item.Digest of the value that a
// write's seed was read from. That saves it from encoding the seed.
func WithSeedDigest(ctx context.Context, seed runtime.Object, digest uint32) context.Context {
	return context.WithValue(ctx, seedKey{}, seedDigest{seed, digest})
}

// SeedDigest returns zero unless ctx has a digest for this very seed.
func SeedDigest(ctx context.Context, seed runtime.Object) uint32 {
	known, _ := ctx.Value(seedKey{}).(seedDigest)
	if known.seed != seed {
		return 0
	}
	return known.digest
}
