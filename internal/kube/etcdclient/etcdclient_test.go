package etcdclient_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apistorage "k8s.io/apiserver/pkg/storage"
	apifeature "k8s.io/apiserver/pkg/storage/feature"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/freshet-io/freshet/internal/kube/etcdclient"
)

func TestUpstreamsCheckerTakesTheAnnouncement(t *testing.T) {
	supported := func() bool { return apifeature.DefaultFeatureSupportChecker.Supports(apistorage.RequestWatchProgress) }
	etcdclient.AnnounceProgressSupport()
	require.Eventually(t, supported, 30*time.Second, time.Millisecond)
}

func TestTheMetricsAreThoseThatUpstreamRegisters(t *testing.T) {
	require.ErrorContains(t, legacyregistry.Registerer().Register(etcdclient.Metrics()), "duplicate")
}
