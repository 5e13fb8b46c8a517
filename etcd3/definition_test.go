package etcd3_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/storage"
)

func TestWithoutItsCRDAnUnstructuredStoreReplaysOnlyItsOwnTime(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	client := fixture.Client(t, server)
	before, opened := fixture.Touch(t, client), fixture.Touch(t, client)
	store, err := etcd3.Open(fixture.Config(server), etcd3.Resource{Prefix: "/pods", New: func() runtime.Object { return &unstructured.Unstructured{} }})
	require.NoError(t, err)
	defer store.Close()
	_, err = store.GetCurrentResourceVersion(t.Context())
	require.NoError(t, err)
	now := fixture.Touch(t, client)

	_, err = store.Follow(t.Context(), allPods, storage.FeedOptions{After: before, Until: now})
	require.Equal(t, storage.CompactedError{Revision: opened}, err)
	replay, err := store.Follow(t.Context(), allPods, storage.FeedOptions{After: opened, Until: now})
	require.NoError(t, err)
	replay.Close()

	redefined, err := store.Redefined(t.Context())
	require.NoError(t, err)
	require.False(t, redefined, "its watches must be able to resume after a shutdown")
}

// The old store may have been built from the old CRD even after the change, so no revision tells whose objects a client has.
func TestAStoreThatReplacesAnotherReplaysOnlyItsOwnTime(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	client, config := fixture.Client(t, server), fixture.Config(server)
	_, err := client.Put(t.Context(), "/registry/apiextensions.k8s.io/customresourcedefinitions/"+config.GroupResource.String(), "")
	require.NoError(t, err)
	afterChange := fixture.Touch(t, client)
	fixture.Touch(t, client)
	replayOnNewStore := func(version string) error {
		blank := &unstructured.Unstructured{}
		blank.SetAPIVersion("example.com/" + version)
		store, err := etcd3.Open(config, etcd3.Resource{Prefix: "/pods", New: blank.DeepCopyObject})
		require.NoError(t, err)
		t.Cleanup(store.Close)
		now, err := store.GetCurrentResourceVersion(t.Context())
		require.NoError(t, err)
		replay, err := store.Follow(t.Context(), allPods, storage.FeedOptions{After: afterChange, Until: int64(now)})
		if err == nil {
			replay.Close()
		}
		return err
	}
	require.NoError(t, replayOnNewStore("v1"))
	require.NoError(t, replayOnNewStore("v2"), "each served version has a store")
	require.ErrorIs(t, replayOnNewStore("v1"), storage.ErrCompacted)
}
