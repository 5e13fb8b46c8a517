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
