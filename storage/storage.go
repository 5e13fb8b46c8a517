// Package storage is the contract between a cache and its backend: a snapshot,
// then whole revisions in order.
//
// Keys are those of k8s.io/apiserver's storage.Interface, such as
// "/pods/default/web". A backend's own prefix is never part of them.
package storage

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"
)

var (
	// ErrCompacted says that the backend no longer has the history asked for.
	ErrCompacted = errors.New("the revision has been compacted")
	// ErrFutureRevision says that the backend has not reached the revision.
	ErrFutureRevision = errors.New("the revision is in the future")
	// ErrUnavailable says that no server could take a call. A later call may work.
	ErrUnavailable = errors.New("no server could take the call")
	// ErrWithdrawn is the error of Item.Retry for an item that should never have been delivered. The consumer must
	// start again from a snapshot.
	ErrWithdrawn = errors.New("the item is withdrawn")
)

// CompactedError is an ErrCompacted that says how much history is left.
type CompactedError struct {
	// Revision is the lowest FeedOptions.After that is still possible.
	Revision int64
}

func (e CompactedError) Error() string {
	return fmt.Sprintf("the revisions before %d have been compacted", e.Revision)
}

// Unwrap returns ErrCompacted.
func (CompactedError) Unwrap() error { return ErrCompacted }

// OverBudgetError says that a replay would cost the backend more than it allows.
type OverBudgetError struct {
	// Revision is the lowest FeedOptions.After that may fit the budget.
	Revision int64
	// Bound names the limit that was reached, for a metric's label: "distance", "bytes" or "time".
	Bound string
}

func (e OverBudgetError) Error() string {
	return fmt.Sprintf("a replay from before revision %d is over its budget of %s", e.Revision, e.Bound)
}

// Range is one key or, if Recursive, every key that starts with Key.
type Range struct {
	Key       string
	Recursive bool
}

// Contains reports whether key lies in the range.
func (r Range) Contains(key string) bool {
	if r.Recursive {
		return strings.HasPrefix(key, r.Key)
	}
	return key == r.Key
}

// Stamp identifies one version of one key.
type Stamp struct {
	Key string
	// Revision is the revision that wrote this version.
	Revision int64
	// Checksum covers the stored bytes. After a restore, one key and revision
	// can stand for different content.
	Checksum uint32
	// Optional is set by Source.Stamps if the backend cannot tell right now whether it would deliver this key. A cache
	// that lacks the key is then not wrong.
	Optional bool
}

// Item is a stored value: an object, or the reason why it cannot be read.
type Item struct {
	Stamp
	// Size is the number of bytes stored.
	Size int
	// Digest is the CRC-32 of the encoded object before any encryption, or zero if unknown. A write whose object has
	// another digest cannot be a no-op.
	Digest uint32
	// Object is nil if Err is set. The receiver owns it, unless Shared is set. A shared object must not be modified.
	Object runtime.Object
	Shared bool
	// Err says why the value cannot be read. Its text names the key.
	Err error
	// Retry decodes the same bytes again. It is set if Err may be temporary, as when a webhook or a key service is
	// down.
	Retry func(context.Context) Item
}

// Change is what one revision did to one key.
type Change struct {
	Key string
	// Item is the new value, or nil for a deletion.
	Item *Item
	// Created says that the key did not exist before.
	Created bool
	// Upsert says that the source cannot tell whether the key existed before, as with a view that filters.
	Upsert bool
	// Previous is the replaced value, if FeedOptions.Previous is set. A replay sets it only on the first change of
	// each key.
	Previous *Item
}

// Revision holds every change that one revision made to a range. A Revision without changes is a progress report:
// every change up to Number has been delivered.
type Revision struct {
	Number  int64
	Changes []Change
	// Received is when the revision came from the backend.
	Received time.Time
}

// Feed delivers revisions in order. It never reconnects: the backend may have
// been restored in the meantime, and only the consumer can check that.
type Feed interface {
	// Revisions is closed when the feed ends.
	Revisions() <-chan []Revision
	// Err says why the feed ended. Call it once Revisions is closed.
	Err() error
	// Broken reports whether the feed has lost its backend. A broken feed may still have revisions to deliver, and the
	// backend may have been restored since it sent them.
	Broken() bool
	// RequestProgress asks for a progress report, without blocking. The request may be lost. It is not sent to a
	// backend that might answer ahead of its events.
	RequestProgress()
	// Close ends the feed and waits for its goroutines.
	Close()
}

// MonitoredFeed is a Feed that knows the health of its servers.
type MonitoredFeed interface {
	// SilentSince returns when the feed's server stopped answering, or the zero time if it answers.
	SilentSince() time.Time
	// Continues reports whether the backend has stayed up since an earlier feed
	// was opened, and so cannot have been restored.
	Continues(earlier Feed) bool
}

// MonitoredSource is a Source that knows the health of its servers.
type MonitoredSource interface {
	// Unreachable returns an error that names the servers that do not answer, or nil if all answer.
	Unreachable() error
}

// DefinedSource is a Source whose objects depend on a definition, such as a CRD. A change of the definition changes
// the objects without any event.
type DefinedSource interface {
	// Redefined reports whether the definition has been written since the source was first read.
	Redefined(context.Context) (bool, error)
}

// ReplayBytes limits the stored bytes that a backend's replays hold at once. A cache does not ask for a replay from a
// revision if it has dropped more history than this since that revision.
const ReplayBytes = 64 << 20

// FeedOptions says where a feed starts and what it carries.
type FeedOptions struct {
	// After is the last revision that the consumer already has.
	After int64
	// Until, if positive, makes the feed a replay of the history up to that revision. A replay requests progress by
	// itself, and may end with io.EOF at Until. A backend may refuse or end a replay with an OverBudgetError. The
	// delivered revisions may count against the backend's budget until Close.
	Until int64
	// Previous asks for Change.Previous. If a previous value has been compacted, the feed ends with ErrCompacted.
	Previous bool
	// ExpectProgressRequests says that readers will wait for the answers to RequestProgress. The backend can then do
	// its checks before the first request.
	ExpectProgressRequests bool
}

// StampOptions configures Source.Stamps.
type StampOptions struct {
	Revision int64
	// Checksums asks for Stamp.Checksum, which makes the backend send the values. Otherwise the checksums may be zero.
	Checksums bool
	// MeanSize is the mean size of the stored values, or zero if unknown. It matters without Checksums too, because
	// etcd reads the values even when it sends only keys.
	MeanSize int64
}

// BudgetedSource is a Source that limits how much work caches may cause by comparing their contents with it.
type BudgetedSource interface {
	// MayCompare reports whether the budget has room for a comparison that is not urgent.
	MayCompare() bool
	// ChargeComparison charges a comparison to the budget. Stamps charges its own work.
	ChargeComparison(Work)
}

// Work is the cost of a comparison: how long it took, and how much the backend had to read.
type Work struct {
	Took        time.Duration
	Keys, Bytes int64
}

// Source is what a cache fills itself from.
type Source interface {
	// Snapshot visits the items of r in key order, at the given revision or, if that is zero, at the current revision.
	// It returns the revision that it read. An error from visit ends the snapshot.
	Snapshot(ctx context.Context, r Range, revision int64, visit func(Item) error) (int64, error)
	// Follow opens a feed of r, which lasts no longer than ctx.
	Follow(ctx context.Context, r Range, opts FeedOptions) (Feed, error)
	// Stamps visits the key and version of each item that r held at opts.Revision. It decodes nothing.
	Stamps(ctx context.Context, r Range, opts StampOptions, visit func(Stamp) error) error
	// GetCurrentResourceVersion returns a revision that includes every write from before the call. A cache treats
	// ErrUnavailable like a timeout: its clients wait, or get 429.
	GetCurrentResourceVersion(context.Context) (uint64, error)
	// CompactRevision returns the oldest revision that can still be read, as far as is known.
	CompactRevision() int64
}

// Store has the methods of storage.Interface in k8s.io/apiserver v0.37, with the same meaning. They are listed here so
// that Store does not change when upstream's interface grows.
type Store interface {
	Get(context.Context, string, apistorage.GetOptions, runtime.Object) error
	GetList(context.Context, string, apistorage.ListOptions, runtime.Object) error
	Watch(context.Context, string, apistorage.ListOptions) (watch.Interface, error)

	Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error
	GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
		preconditions *apistorage.Preconditions, update apistorage.UpdateFunc, seed runtime.Object) error
	Delete(ctx context.Context, key string, out runtime.Object, preconditions *apistorage.Preconditions,
		validate apistorage.ValidateObjectFunc, seed runtime.Object, opts apistorage.DeleteOptions) error

	GetCurrentResourceVersion(context.Context) (uint64, error)
	CompactRevision() int64
	RequestWatchProgress(context.Context) error
	Stats(context.Context) (apistorage.Stats, error)
	EnableResourceSizeEstimation(apistorage.KeysFunc) error
	ReadinessCheck() error
	Versioner() apistorage.Versioner
}

// Backend is the store behind a cache. It serves the writes, and the reads that the cache cannot answer.
type Backend interface {
	Store
	Source
	// UpdateFrom and DeleteFrom are GuaranteedUpdate and Delete with a Seed in place of the cached object.
	UpdateFrom(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
		preconditions *apistorage.Preconditions, update apistorage.UpdateFunc, seed Seed) error
	DeleteFrom(ctx context.Context, key string, out runtime.Object, preconditions *apistorage.Preconditions,
		validate apistorage.ValidateObjectFunc, seed Seed, opts apistorage.DeleteOptions) error
}

// Seed is a cache's copy of a key's current object, which may be out of date. It saves a write from reading the key
// first. The write may modify the object.
type Seed struct {
	// Object is nil if there is no guess.
	Object runtime.Object
	// Digest is the object's Item.Digest, or zero. With a digest, the write need not encode the object.
	Digest uint32
}
