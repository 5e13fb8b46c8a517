package etcd3_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/apis/example"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestACompressedValueIsNamedAndCannotBeDeletedAsCorrupt(t *testing.T) {
	t.Parallel()
	etcd := fixture.Etcd(t, 0)
	client := fixture.Client(t, etcd)
	store := fixture.Store(t, fixture.Config(etcd))
	unsafely := func(key string) error {
		return store.Delete(t.Context(), key, &example.Pod{}, nil, nil, nil, apistorage.DeleteOptions{ExpectTransformOrDecodeError: true})
	}
	for key, stored := range map[string]string{"compressed": "\x00k8s\x01 and a frame", "corrupt": "\x00 and nothing else"} {
		_, err := client.Put(t.Context(), "/registry/pods/ns/"+key, stored)
		require.NoError(t, err)
	}
	require.True(t, apistorage.IsCorruptObject(store.Get(t.Context(), "/pods/ns/corrupt", apistorage.GetOptions{}, &example.Pod{})))
	require.NoError(t, unsafely("/pods/ns/corrupt"))

	for name, err := range map[string]error{
		"delete": unsafely("/pods/ns/compressed"),
		"get":    store.Get(t.Context(), "/pods/ns/compressed", apistorage.GetOptions{}, &example.Pod{}),
		"list":   store.GetList(t.Context(), "/pods", fixture.At("", ""), &example.PodList{}),
		"cache":  fixture.Cache(t, fixture.CacheConfig(store)).GetList(t.Context(), "/pods", fixture.At("", ""), &example.PodList{}),
	} {
		require.ErrorContains(t, err, "the value is compressed", name)
		require.True(t, apistorage.IsInternalError(err), name)
	}
}
