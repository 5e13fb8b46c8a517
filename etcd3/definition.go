package etcd3

// A custom resource is decoded by its CRD, which adds defaults and prunes fields. So a change of
// the CRD changes the objects without an event, and their clients must list again.
//
// Upstream forces the relist by building a new cache, which refuses every older watch. A store that replaces an
// earlier store in this process does the same. The first store in a process replays history back to the CRD's last
// change, so that watches survive a restart.
//
// The old store still serves for a second after the change, so its watches pass that revision. They are ended with
// 410, because they could otherwise resume on the first store of another process.

import (
	"context"
	"path"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/freshet-io/freshet/storage"
)

var _ storage.DefinedSource = (*Store)(nil)

func (s *Store) holdsCustomResources() bool {
	_, untyped := s.resource.New().(*unstructured.Unstructured)
	return untyped
}

// claimName reports whether this process has had a store of the same custom resource and version before.
func (s *Store) claimName() (replaces bool) {
	if !s.holdsCustomResources() {
		return false
	}
	version := s.resource.New().GetObjectKind().GroupVersionKind().Version
	return s.conn.Claim(path.Join(s.prefix, s.resource.Prefix, version))
}

// definedAt returns the revision of the last write to the store's CRD, or zero if there is no such key.
func (s *Store) definedAt(ctx context.Context) (int64, error) {
	resp, err := s.get(ctx, "get", s.prefix+"/apiextensions.k8s.io/customresourcedefinitions/"+s.name.String())
	return resp.KV.GetModRevision(), err
}

// Redefined implements storage.DefinedSource.
func (s *Store) Redefined(ctx context.Context) (bool, error) {
	if !s.holdsCustomResources() {
		return false, nil
	}
	revision, err := s.definedAt(ctx)
	return revision > s.firstRevision.Load(), err
}

// checkDefinition refuses a replay if the client's objects may have been decoded with an earlier version of the CRD.
func (s *Store) checkDefinition(ctx context.Context, after int64) error {
	oldest := s.firstRevision.Load()
	if after >= oldest || !s.holdsCustomResources() {
		return nil
	}
	if s.replaces {
		return storage.CompactedError{Revision: oldest}
	}
	revision, err := s.definedAt(ctx)
	if err != nil {
		return err
	}
	// If the CRD is stored elsewhere, nothing is known of the time before this store.
	if revision > 0 {
		oldest = min(oldest, revision)
	}
	if after < oldest {
		return storage.CompactedError{Revision: oldest}
	}
	return nil
}
