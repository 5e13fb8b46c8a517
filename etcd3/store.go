// Package etcd3 stores objects in etcd, in the format of k8s.io/apiserver's own
// store, so that either can read what the other wrote.
//
// A Store serves every request from etcd. It is also the storage.Backend of a
// cache. Most programs get one through package freshet.
//
// The stores with the same endpoints and credentials share these, which they open in the background:
//   - Three connections to each endpoint, of which one carries only watches. More are opened for watches when etcd
//     limits the streams of a connection.
//   - A short connection to each endpoint, every five seconds and after each reconnect, to ask for its version.
//   - A scratch watch, when progress requests go unanswered.
//   - A watch on "compact_rev_key". The stores also write that key if CompactionInterval is set. Stores with a client
//     certificate and no CompactionInterval do not touch the key, because their etcd user may have no right to it.
//
// A range is read through RangeStream where etcd has it, and otherwise in pages. If a page is refused as too large,
// the store asks for a quarter of it. If a chunk of a stream is refused, the store reads in pages for ten minutes.
//
// A panic in a codec or a transformer while a value is read, or in the attr function of a read, becomes an error that
// names the key, and is logged with its stack. Such an error does not mark the object as corrupt for unsafe deletion.
package etcd3

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3/metrics"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
	"github.com/freshet-io/freshet/internal/kube"
	"github.com/freshet-io/freshet/storage"
)

// Resource describes the resource that a store holds.
type Resource struct {
	// Prefix starts each key of the resource, as in "/pods".
	Prefix string
	// New returns an empty object.
	New func() runtime.Object
	// CatchUpRevisions limits how far behind etcd's current revision a replay may start. Zero means
	// DefaultCatchUpRevisions, and a negative number refuses every replay.
	CatchUpRevisions int64
	// Egress is a name for the transport's EgressLookup. Go cannot compare functions, so stores with an EgressLookup
	// share connections only if they have the same Egress.
	Egress string
}

// Store holds one resource in etcd. It is safe for concurrent use.
//
// Invariant: a Store caches no object. Whatever it returns was read from etcd, or has just been written to etcd.
type Store struct {
	conn   *etcdconn.Conn
	client *kubernetes.Client
	// prefix turns a storage key into an etcd key. It has no trailing slash.
	prefix      string
	resource    Resource
	name        schema.GroupResource
	codec       runtime.Codec
	transformer value.Transformer
	gates       kube.Gates
	leases      leases
	watches     *group.Group
	// replaces says that an earlier store in this process has served the same custom resource.
	replaces bool
	// timeout bounds a read's wait for one answer from etcd.
	timeout time.Duration
	// listeners has the feeds of the watches that set ProgressNotify.
	listeners group.Set[storage.Feed]

	reportSizes atomic.Bool
	// firstRevision is the first revision that the store has read from etcd, or zero. A cache starts with that read.
	firstRevision atomic.Int64
	// noStreamUntil is when RangeStream may be tried again, in Unix seconds.
	noStreamUntil atomic.Int64
}

var _ storage.Backend = (*Store)(nil)

// Open returns a store on the shared connections of config.Transport. It does
// not wait for etcd. The caller must Close it.
func Open(config *storagebackend.ConfigForResource, resource Resource) (*Store, error) {
	switch {
	case config == nil || config.Codec == nil:
		return nil, errors.New("an etcd store needs a config with a codec")
	case config.Type != storagebackend.StorageTypeUnset && config.Type != storagebackend.StorageTypeETCD3:
		return nil, fmt.Errorf("storage type %q is not supported: use %q", config.Type, storagebackend.StorageTypeETCD3)
	case resource.New == nil:
		return nil, errors.New("an etcd store needs a function that makes objects")
	case len(resource.Prefix) < 2 || resource.Prefix[0] != '/':
		return nil, fmt.Errorf("resource prefix %q must be a slash followed by a name", resource.Prefix)
	}
	conn, err := etcdconn.Acquire(config.Transport, resource.Egress, config.CompactionInterval)
	if err != nil {
		return nil, err
	}
	metrics.Register()
	s := &Store{
		conn:        conn,
		client:      conn.Client,
		prefix:      strings.TrimSuffix(path.Join("/", config.Prefix), "/"),
		resource:    resource,
		name:        config.GroupResource,
		codec:       config.Codec,
		transformer: corrupt.Transformer{Transformer: cmp.Or(config.Transformer, identity.NewEncryptCheckTransformer())},
		gates:       kube.ReadGates(),
		leases:      leases{config: config.LeaseManagerConfig, lock: make(chan struct{}, 1)},
		watches:     group.New(),
		timeout:     etcdconn.Timeout,
	}
	s.replaces = s.claimName()
	s.reportSizes.Store(s.gates.Sizes)
	return s, nil
}

// Close ends the store's watches and releases its connections. It may be called more than once.
func (s *Store) Close() {
	s.watches.Close()
	s.conn.Release()
}

// Source returns the store as a source that a view can follow.
func (s *Store) Source() storage.Source { return s }

// Features reports what this store's etcd can do. The store keeps the checker up to date.
func (s *Store) Features() *feature.Checker { return &s.conn.Probe.Features }

// Unreachable implements storage.MonitoredSource.
func (s *Store) Unreachable() error { return s.conn.Probe.Unreachable() }

// ResourcePrefix returns the Resource.Prefix that was passed to Open.
func (s *Store) ResourcePrefix() string { return s.resource.Prefix }

// Versioner returns the mapping between revisions and resource versions.
func (s *Store) Versioner() apistorage.Versioner { return request.Versioner }

// ReadinessCheck returns nil: a store has nothing to load, and the apiserver
// checks etcd's health itself.
func (s *Store) ReadinessCheck() error { return nil }

// CompactRevision returns the revision of the last compaction that an apiserver has announced in "compact_rev_key". It
// returns zero if the key is missing or its value is invalid.
func (s *Store) CompactRevision() int64 { return s.conn.Compactor.Revision() }

// etcdKey checks a single key and puts the prefix before it.
func (s *Store) etcdKey(key string) (string, error) {
	r, err := request.ParseRange(s.resource.Prefix, key, false)
	return s.prefix + r.Key, err
}
