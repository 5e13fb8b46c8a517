// Package fairness has a process to itself, because priority and fairness reads
// a global that any other test's store would set.
package fairness

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	apistorage "k8s.io/apiserver/pkg/storage"
	apifeature "k8s.io/apiserver/pkg/storage/feature"
	flowcontrol "k8s.io/apiserver/pkg/util/flowcontrol/request"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

func seats(t *testing.T, store apistorage.Interface) uint64 {
	estimate := flowcontrol.NewWorkEstimator(
		func(string) (apistorage.Stats, error) { return store.Stats(t.Context()) }, func(*apirequest.RequestInfo) int { return 0 },
		flowcontrol.DefaultWorkEstimatorConfig(), func(string) uint64 { return 100 })
	ctx := apirequest.WithRequestInfo(t.Context(), &apirequest.RequestInfo{IsResourceRequest: true, Verb: "list", Resource: "pods"})
	return estimate(httptest.NewRequestWithContext(ctx, http.MethodGet, "/pods", nil), "schema", "level").InitialSeats
}

func TestAConsistentListCostsWhatItDoesUpstream(t *testing.T) {
	fixture.Quiet()
	etcd := rig.Etcd(t, rig.New)
	client := fixture.Client(t, etcd.URL)
	ours, _ := kube137.Decorate(t, freshet.Decorator(), fixture.Config(etcd.URL))
	fixture.Eventually(t, "Freshet has told upstream's checker", func() bool {
		return apifeature.DefaultFeatureSupportChecker.Supports(apistorage.RequestWatchProgress)
	})

	// Upstream learns sizes from events, so it must be there before the pods.
	theirs, _ := kube137.Decorate(t, registry.StorageWithCacher(), fixture.Config(etcd.URL))

	// The first size is priced by its bytes, and the second at a cache's ceiling.
	var prices []uint64
	for _, count := range []int{2000, 12000} {
		fixture.Load(t, client, fixture.Names("ns", count), "")
		price := seats(t, ours)
		fixture.Eventually(t, "upstream has them all", func() bool { return len(fixture.List(t, theirs, fixture.At("0", "")).Items) == count })
		require.Equal(t, seats(t, theirs), price)
		prices = append(prices, price)
	}
	require.Greater(t, prices[0], uint64(1))
	require.Less(t, prices[0], prices[1])
	require.EqualValues(t, 10, prices[1])
}
