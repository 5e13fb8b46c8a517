// Package wrap is what the entry points for each release of k8s.io/apiserver share:
// the options and flags, the getter, and the assembly of a store with its cache.
package wrap

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/internal/object/memory"
)

// Options holds what the entry points' options set. The zero value has the defaults.
type Options struct {
	historyBytes int64
	// catchUp has the meaning of etcd3.Resource.CatchUpRevisions.
	catchUp int64
	memory  cacher.MemoryBound
	// shadowMemory is a separate bound of the same size, so that no shadow takes memory from a cache that answers requests.
	shadowMemory     *memory.Bound
	decoded, private []schema.GroupResource
	// Egress has the meaning of etcd3.Resource.Egress.
	Egress string
	// err is reported when a store is built.
	err error
}

// Option changes one default.
type Option func(*Options)

// NewOptions applies options to the defaults.
func NewOptions(opts []Option) *Options {
	o := &Options{}
	for _, apply := range opts {
		apply(o)
	}
	return o
}

// HistoryBytes implements WithHistoryBytes.
func HistoryBytes(bytes int64) Option {
	return func(o *Options) {
		o.historyBytes = bytes
		if bytes <= 0 {
			o.err = fmt.Errorf("freshet.WithHistoryBytes needs a positive number, not %d", bytes)
		}
	}
}

// MemoryBytes implements WithMemoryBytes.
func MemoryBytes(bytes int64) Option {
	bound, shadowBound := cacher.NewMemoryBound(bytes), memory.New(bytes)
	return func(o *Options) {
		o.memory, o.shadowMemory = bound, shadowBound
		if bytes <= 0 {
			o.err = fmt.Errorf("freshet.WithMemoryBytes needs a positive number, not %d", bytes)
		}
	}
}

// CatchUpRevisions implements WithCatchUpRevisions.
func CatchUpRevisions(revisions int64) Option {
	return func(o *Options) {
		o.catchUp = cmp.Or(revisions, -1)
		if revisions < 0 {
			o.err = fmt.Errorf("freshet.WithCatchUpRevisions needs zero or a positive number, not %d", revisions)
		}
	}
}

// DecodedObjects implements WithDecodedObjects.
func DecodedObjects(resources ...schema.GroupResource) Option {
	return func(o *Options) { o.decoded = append(o.decoded, resources...) }
}

// PrivateObjects implements WithPrivateObjects.
func PrivateObjects(resources ...schema.GroupResource) Option {
	return func(o *Options) { o.private = append(o.private, resources...) }
}

// Resource has the arguments that a registry passes to a storage decorator.
type Resource struct {
	Config   *storagebackend.ConfigForResource
	Prefix   string
	New      func() runtime.Object
	Attrs    apistorage.AttrFunc
	Triggers apistorage.IndexerFuncs
	Indexers *cache.Indexers

	// Only a shadow needs these two.
	NewList func() runtime.Object
	Key     func(runtime.Object) (string, error)

	// These two are documented in cacher.Config.
	ConsistentGets bool
	HistoryEvents  int
}

// Open returns a cache, the store behind it, and a function that destroys both.
func (o *Options) Open(r Resource) (*cacher.Cacher, *etcd3.Store, func(), error) {
	if o.err != nil {
		return nil, nil, nil, o.err
	}
	store, err := etcd3.Open(r.Config, etcd3.Resource{Prefix: r.Prefix, New: r.New, CatchUpRevisions: o.catchUp, Egress: o.Egress})
	if err != nil {
		return nil, nil, nil, err
	}
	cached, err := cacher.New(cacher.Config{
		Backend:        store,
		Features:       store.Features(),
		ResourcePrefix: r.Prefix,
		New:            r.New,
		GetAttrs:       r.Attrs,
		GroupResource:  r.Config.GroupResource,
		HistoryWindow:  r.Config.EventsHistoryWindow,
		HistoryBytes:   o.historyBytes,
		HistoryEvents:  r.HistoryEvents,
		PrivateObjects: slices.Contains(o.private, r.Config.GroupResource),
		Indexes:        r.declared(),
		DecodedObjects: slices.Contains(o.decoded, r.Config.GroupResource),
		Memory:         o.memory,
		ConsistentGets: r.ConsistentGets,
	})
	if err != nil {
		store.Close()
		return nil, nil, nil, err
	}
	destroy := func() {
		cached.Close()
		store.Close()
	}
	return cached, store, destroy, nil
}

// declared returns the names of a registry's indexes. It ignores their index functions,
// because an index must agree with the labels and fields that selectors see.
func (r Resource) declared() (names []string) {
	for field := range r.Triggers {
		names = append(names, apistorage.FieldIndex(field))
	}
	if r.Indexers != nil {
		names = slices.AppendSeq(names, maps.Keys(*r.Indexers))
	}
	return names
}
