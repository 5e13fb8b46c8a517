package kube

// This file has what storage.Interface gains after v0.37, in types that every release has.

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"
)

// State is a version of a key, as the caller of a write believes it to be.
type State struct {
	Object runtime.Object
	// Revision is zero for a missing key.
	Revision int64
	// Data is the encoded object, without the transformer's work.
	Data []byte
	// Stored says that Data and Stale were read from the store.
	Stored bool
	// Stale says that the transformer wants the value rewritten.
	Stale bool
}

// Update is one attempt to replace a version.
type Update struct {
	From State
	To   runtime.Object
	// TTL is in seconds. Zero means no expiry.
	TTL          uint64
	MayBeMissing bool
}

// Tombstone makes the object for the deletion of a key.
type Tombstone func(key string) (runtime.Object, error)

// Store has the new operations. A write fails with a conflict, which carries the
// store's revision, if the key is no longer at the version that it starts from.
type Store interface {
	// UpdateOnce returns the state that it has read, if it needed to.
	UpdateOnce(ctx context.Context, key string, update Update, out runtime.Object) (*State, error)
	DeleteOnce(ctx context.Context, key string, from State, out runtime.Object) error
	// WatchWithoutPrevious spares etcd the replaced values. opts must have no selector.
	WatchWithoutPrevious(ctx context.Context, key string, opts apistorage.ListOptions, tombstone Tombstone) (watch.Interface, error)
}
