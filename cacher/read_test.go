package cacher_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// This etcd sends no progress unasked, so a cache that only waited would fail.
func TestReadAtAnotherInstancesRevision(t *testing.T) {
	t.Parallel()
	a := start(t)
	b := startOn(t, a.server)
	fixture.Put(t, a, "ns/a", "")
	fromA := func() string {
		fixture.Touch(t, a.client)
		return a.sync()
	}

	for _, match := range []metav1.ResourceVersionMatch{metav1.ResourceVersionMatchNotOlderThan, metav1.ResourceVersionMatchExact} {
		opts := fixture.At(fromA(), "")
		opts.ResourceVersionMatch = match
		list := fixture.List(t, b, opts)
		require.Equal(t, opts.ResourceVersion, list.ResourceVersion)
		require.Equal(t, []string{"ns/a"}, fixture.IDs(list))
	}
	pod := &example.Pod{}
	require.NoError(t, b.Get(t.Context(), "/pods/ns/a", apistorage.GetOptions{ResourceVersion: fromA()}, pod))
	require.Equal(t, "a", pod.Name)
	opts := fixture.WatchList("")
	opts.ResourceVersion = fromA()
	require.Equal(t, opts.ResourceVersion, version(revisionOf(t, fixture.Expect(t, fixture.Watch(t, b, opts), "ADDED ns/a", "END"))))
	require.Zero(t, b.tap.Lists.Load())
}

func TestAFutureRevisionIsTooLarge(t *testing.T) {
	t.Parallel()
	in := start(t)
	w := fixture.Watch(t, in, fixture.At("1000", ""))
	_, err := in.tryList("/pods", fixture.At("1000", ""))
	require.True(t, apistorage.IsTooLargeResourceVersion(err), "%v", err)
	require.Contains(t, fixture.Expect(t, w, "ERROR 504").Object.(*metav1.Status).Message, "Too large resource version")
}

func TestPagesStayAtTheirRevision(t *testing.T) {
	t.Parallel()
	in := start(t)
	ids := fixture.Names("ns", 10)
	fixture.Load(t, in.client, ids, "")
	opts := fixture.At("", "")
	opts.Predicate.Limit = 4
	var got []string
	var remaining []int64
	for {
		page := fixture.List(t, in, opts)
		got = append(got, fixture.IDs(page)...)
		if page.Continue == "" {
			break
		}
		remaining, opts.Predicate.Continue = append(remaining, *page.RemainingItemCount), page.Continue
		fixture.Delete(t, in, ids[len(got)])
		in.sync()
	}
	require.Equal(t, ids, got)
	require.Equal(t, []int64{6, 2}, remaining)
	require.Zero(t, in.tap.Lists.Load())
}

func TestCallersCannotChangeTheCache(t *testing.T) {
	t.Parallel()
	in := start(t, func(c *cacher.Config) { c.PrivateObjects = true })
	fixture.Put(t, in, "ns/a", "app=x")
	spoil := func(obj runtime.Object) { obj.(*example.Pod).Labels["app"] = "spoiled" }

	spoil(&fixture.List(t, in, fixture.At("", "")).Items[0])
	spoil((<-fixture.Watch(t, in, fixture.WatchList("")).ResultChan()).Object)
	pod := &example.Pod{}
	require.NoError(t, in.Get(t.Context(), "/pods/ns/a", apistorage.GetOptions{ResourceVersion: "0"}, pod))
	spoil(pod)
	err := in.GuaranteedUpdate(t.Context(), "/pods/ns/a", &example.Pod{}, false, nil,
		apistorage.SimpleUpdate(func(obj runtime.Object) (runtime.Object, error) {
			spoil(obj)
			return nil, errRefused
		}), nil)
	require.ErrorIs(t, err, errRefused)
	require.Equal(t, "x", fixture.List(t, in, fixture.At("0", "")).Items[0].Labels["app"])
}
