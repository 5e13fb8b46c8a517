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
	// ErrWithdrawn comes from an Item's Retry, if the item should never have
	// been delivered. Its consumer must start again from a snapshot.
	ErrWithdrawn = errors.New("the item is withdrawn")
)

// CompactedError is an ErrCompacted that says how far the history is gone.
type CompactedError struct {
	// Revision is the oldest that a feed can start after.
	Revision int64
}

func (e CompactedError) Error() string {
	return fmt.Sprintf("the revisions before %d have been compacted", e.Revision)
}

// Unwrap returns ErrCompacted.
func (CompactedError) Unwrap() error { return ErrCompacted }

// OverBudgetError says that a replay would cost the backend more than it allows.
type OverBudgetError struct {
	// Revision is the oldest that a replay might start after instead.
	Revision int64
	// Bound names the one that was met, for a metric: "distance", "bytes" or "time".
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
	// Optional, from Stamps, says that the backend cannot tell just now whether
	// it delivers this key. So a consumer may lack the key and still be right.
	Optional bool
}

// Item is a stored value: an object, or the reason why it cannot be read.
type Item struct {
	Stamp
	// Size is the number of bytes stored.
	Size int
	// Digest is the CRC-32 of the encoded object, before any encryption, or zero
	// if unknown. It lets a write tell that it changes something.
	Digest uint32
	// Object is nil if Err is set. It belongs to the receiver, unless it is
	// Shared: then no one may change it.
	Object runtime.Object
	Shared bool
	// Err names the key.
	Err error
	// Retry reads the same bytes again. It is set with an Err that may pass,
	// such as that of a webhook or a key service.
	Retry func(context.Context) Item
}

// Change is what one revision did to one key.
type Change struct {
	Key string
	// Item is the new value, or nil for a deletion.
	Item *Item
	// Created says that the key did not exist before.
	Created bool
	// Upsert says that the source cannot tell that, as with a view that filters.
	Upsert bool
	// Previous is the replaced value, if the feed was asked for those. A replay
	// has it only with the first change of each key.
	Previous *Item
}

// Revision holds every change that one revision made to a range. Without
// changes it reports progress: nothing up to Number is still to come.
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
	// Broken reports whether the feed has lost its backend, even if it has revisions
	// left to deliver. Those may be from before a restore.
	Broken() bool
	// RequestProgress asks for a progress report, without blocking. The request
	// may be lost, and is dropped where the backend cannot be trusted with it.
	RequestProgress()
	// Close ends the feed and waits for its goroutines.
	Close()
}

// MonitoredFeed is a Feed that knows the health of its servers.
type MonitoredFeed interface {
	// SilentSince is when its server stopped answering, or zero.
	SilentSince() time.Time
	// Continues reports whether the backend has stayed up since an earlier feed
	// was opened, and so cannot have been restored.
	Continues(earlier Feed) bool
}

// MonitoredSource is a Source that knows the health of its servers.
type MonitoredSource interface {
	// Unreachable names the servers that do not answer, and says why. It is nil if all do.
	Unreachable() error
}

// DefinedSource is a Source whose objects can change without a write, with their definition, such as a CRD.
type DefinedSource interface {
	// Redefined reports whether the definition has been written since the source was first read.
	Redefined(context.Context) (bool, error)
}

// ReplayBytes bounds the stored bytes that a backend's replays hold at once. A cache
// that has dropped more than this since a revision does not ask for a replay from there.
const ReplayBytes = 64 << 20

// FeedOptions says where a feed starts and what it carries.
type FeedOptions struct {
	// After is the last revision that the consumer already has.
	After int64
	// Until, if positive, makes the feed a replay, and is the last revision wanted.
	// A replay asks for progress by itself, and may end with io.EOF at that revision.
	// A backend may refuse a replay, or end it, with an OverBudgetError, and may count
	// what it has delivered against that budget until Close.
	Until int64
	// Previous asks for Change.Previous. Where a previous value is no longer
	// there, the feed ends with ErrCompacted.
	Previous bool
	// ExpectProgressRequests says that readers will wait for the answers to
	// RequestProgress, so that the backend may prepare for those.
	ExpectProgressRequests bool
}

// StampOptions says what a comparison with a source reads.
type StampOptions struct {
	Revision int64
	// Checksums costs a transfer of the values. Without it, they may be left zero.
	Checksums bool
	// MeanSize is that of the stored values, or zero. A backend may read them even where it sends only keys.
	MeanSize int64
}

// BudgetedSource is a Source on which comparisons have a budget.
type BudgetedSource interface {
	// MayCompare reports whether a comparison that can wait should be made now.
	MayCompare() bool
	// ChargeComparison books one. Stamps books itself.
	ChargeComparison(Work)
}

// Work is how long a comparison took, and what it had the backend read.
type Work struct {
	Took        time.Duration
	Keys, Bytes int64
}

// Source is what a cache fills itself from.
type Source interface {
	// Snapshot visits the items of r in key order, as of a revision or, with zero,
	// as they are now. It returns the revision read. An error from visit ends it.
	Snapshot(ctx context.Context, r Range, revision int64, visit func(Item) error) (int64, error)
	// Follow opens a feed of r, which lasts no longer than ctx.
	Follow(ctx context.Context, r Range, opts FeedOptions) (Feed, error)
	// Stamps visits what r held at a revision, without decoding it.
	Stamps(ctx context.Context, r Range, opts StampOptions, visit func(Stamp) error) error
	// GetCurrentResourceVersion returns a revision that has every write from before the call.
	// A cache takes ErrUnavailable as it takes silence: its clients wait, or get 429.
	GetCurrentResourceVersion(context.Context) (uint64, error)
	// CompactRevision returns the oldest revision that can still be read, as far as is known.
	CompactRevision() int64
}

// Store has the methods of storage.Interface in k8s.io/apiserver v0.37, with
// the same meaning. It is spelled out so that it stays as it is when that
// interface grows.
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

// Backend is the authority behind a cache. It takes the writes, and the reads
// that the cache cannot answer.
type Backend interface {
	Store
	Source
	// UpdateFrom and DeleteFrom are GuaranteedUpdate and Delete, for a seed from a cache.
	UpdateFrom(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
		preconditions *apistorage.Preconditions, update apistorage.UpdateFunc, seed Seed) error
	DeleteFrom(ctx context.Context, key string, out runtime.Object, preconditions *apistorage.Preconditions,
		validate apistorage.ValidateObjectFunc, seed Seed, opts apistorage.DeleteOptions) error
}

// Seed is a guess at a key's current object, which saves a write its read. The write may change the object.
type Seed struct {
	// Object is nil if there is no guess.
	Object runtime.Object
	// Digest is that of the object's Item, or zero. It saves encoding the object.
	Digest uint32
}
