package matrix

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/conformance"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

func TestCachedListAndWatchConformance(t *testing.T) {
	for _, version := range rig.Versions(t) {
		if !supports(version) {
			continue // the suite demands watch-lists
		}
		t.Run(version, func(t *testing.T) {
			count := kube137.Conformance.Run(t, conformance.Cached, "List|Watch|InitialEvents", func(t testing.TB, progressEvery time.Duration) string {
				if progressEvery == 0 {
					return rig.Etcd(t, version).URL
				}
				return rig.Etcd(t, version, rig.ProgressEvery(version, progressEvery)).URL
			})
			require.Equal(t, 26, count)
		})
	}
}
