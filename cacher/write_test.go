package cacher_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

var errRefused = errors.New("the callback refused")

// behind returns an instance whose cache has v=A, while etcd has v=B at the revision returned.
func behind(t *testing.T) (*instance, string) {
	in := start(t)
	fixture.Put(t, in, "ns/a", "v=A")
	in.sync()
	in.hold()
	return in, fixture.Put(t, in.store, "ns/a", "v=B")
}

func TestAnUpdateToTheCachedContentIsStored(t *testing.T) {
	t.Parallel()
	in, revision := behind(t)
	require.NotEqual(t, revision, fixture.Put(t, in, "ns/a", "v=A"))
	require.Equal(t, "A", fixture.List(t, in.store, fixture.At("", "")).Items[0].Labels["v"])
}

func TestARefusalOfTheCachedContentIsNotFinal(t *testing.T) {
	t.Parallel()
	onlyB := func(_ context.Context, obj runtime.Object) error {
		if obj.(*example.Pod).Labels["v"] != "B" {
			return errRefused
		}
		return nil
	}
	in, revision := behind(t)
	out := &example.Pod{}
	require.NoError(t, in.GuaranteedUpdate(t.Context(), "/pods/ns/a", out, false, nil,
		apistorage.SimpleUpdate(func(obj runtime.Object) (runtime.Object, error) { return obj, onlyB(t.Context(), obj) }), nil))
	require.Equal(t, revision, out.ResourceVersion)

	require.NoError(t, in.Delete(t.Context(), "/pods/ns/a", out, &apistorage.Preconditions{ResourceVersion: &revision}, onlyB, nil, apistorage.DeleteOptions{}))
	require.Equal(t, "B", out.Labels["v"])
	require.True(t, apistorage.IsNotFound(in.Delete(t.Context(), "/pods/ns/a", out, nil, onlyB, nil, apistorage.DeleteOptions{})))
}

func TestWritesStartFromTheCachedObject(t *testing.T) {
	in := start(t)
	fixture.Put(t, in, "ns/a", "v=A")
	reads := func() float64 { return fixture.Metric(t, "etcd_requests_total", "operation=get") }
	before := reads()
	require.Positive(t, before)
	in.sync()
	fixture.Put(t, in, "ns/a", "v=B")
	in.sync()
	fixture.Delete(t, in, "ns/a")
	require.Equal(t, before, reads())
}
