package freshet

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	apistorage "k8s.io/apiserver/pkg/storage"
	suite "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/storage/testing/correctness"

	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/internal/testkit/conformance"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }

func raw(identify apistorage.ReverseKeyFunc) func(*etcd3.Store) apistorage.Interface {
	return func(store *etcd3.Store) apistorage.Interface { return newRawStore(store, fixture.NewPod, identify) }
}

func test(name string, layers conformance.Layer, run func(context.Context, *testing.T, *conformance.Subject)) conformance.Test {
	return conformance.Test{Name: name, Layers: layers, Run: run}
}

// release has the tests that v0.38 added or changed. docs/testing.md says why some apply to one layer only.
var release = conformance.Release{
	Raw:    raw(suite.PodReverseKeyFunc("/pods", true)),
	Cached: newCachedStore,
	Tests: []conformance.Test{
		test("Get", conformance.Both, func(ctx context.Context, t *testing.T, s *conformance.Subject) {
			suite.RunTestGet(ctx, t, s, s.Touch)
		}),
		test("DeleteOnce", conformance.Both, func(ctx context.Context, t *testing.T, s *conformance.Subject) {
			suite.RunTestDeleteOnce(ctx, t, s, s.Prefix, fixture.Codec)
		}),
		test("UpdateOnce", conformance.Both, func(ctx context.Context, t *testing.T, s *conformance.Subject) {
			suite.RunTestUpdateOnce(ctx, t, s, s.Prefix, fixture.Codec)
		}),
		test("OptimisticConcurrency", conformance.Both, func(ctx context.Context, t *testing.T, s *conformance.Subject) {
			s.ExcuseTransformer()
			suite.RunTestOptimisticConcurrency(ctx, t, s, s.Cached, s.Calls)
		}),
		test("WatchMultiKeyTransaction", conformance.Both, func(ctx context.Context, t *testing.T, s *conformance.Subject) {
			suite.RunTestWatchMultiKeyTransaction(ctx, t, s, s.Client.Client)
		}),
		test("WatchDeleteEventObjectHaveLatestRV", conformance.Both, func(ctx context.Context, t *testing.T, s *conformance.Subject) {
			suite.RunTestWatchDeleteEventObjectHaveLatestRV(ctx, t, s, true, false, nil)
			suite.RunTestWatchDeleteEventObjectHaveLatestRV(ctx, t, s, true, true, nil)
		}),
		test("WatchWithoutPrevKVReverseError", conformance.Raw, func(ctx context.Context, t *testing.T, s *conformance.Subject) {
			unnamed := errors.New("this key names nothing")
			failing := raw(func(string) (string, string, error) { return "", "", unnamed })
			suite.RunTestWatchWithoutPrevKVReverseError(ctx, t, failing(s.UnderlyingStorage().(rawStore).Store), unnamed)
		}),
		test("WatchResync", conformance.Raw, func(ctx context.Context, t *testing.T, s *conformance.Subject) {
			suite.RunTestWatchResync(ctx, t, s, false, false, s.Compact, nil, nil)
		}),
		test("Correctness", conformance.Both, func(ctx context.Context, t *testing.T, s *conformance.Subject) {
			correctness.RunTestCorrectness(ctx, t, s, s.Prefix, fixture.Key, s.Compact)
		}),
	},
}

func TestConformanceOfTheStore(t *testing.T) {
	require.Equal(t, 66, release.Run(t, conformance.Raw, "", fixture.Etcd))
}

func TestConformanceOfTheCache(t *testing.T) {
	require.Equal(t, 56, release.Run(t, conformance.Cached, "", fixture.Etcd))
}
