package matrix

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/command/probe"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// requireSameVerdict asks the probe and a store whether a backend serves watch-lists.
func requireSameVerdict(t *testing.T, url string, want bool) probe.Endpoint {
	ctx, cancel := context.WithTimeout(t.Context(), fixture.Timeout)
	defer cancel()
	report, err := probe.Run(ctx, fixture.Config(url).Transport, "/registry")
	require.NoError(t, err)
	require.Equal(t, want, report.WatchList, "%+v", report)

	in := open(t, url)
	fixture.Put(t, in, "ns/a", "")
	client := fixture.Client(t, url)
	watchList := func() watch.Event {
		fixture.Touch(t, client)
		w := fixture.Watch(t, in, fixture.WatchList(""))
		defer w.Stop()
		return fixture.Next(t, w)
	}
	if want {
		require.Equal(t, "ADDED ns/a", fixture.Describe(watchList()))
		in.becomes(feature.Supported)
		return report.Endpoints[0]
	}
	// A store finds out that a backend drops progress requests only once readers have had to wait.
	fixture.Eventually(t, "a watch-list is refused", func() bool { return fixture.Describe(watchList()) == "ERROR 500" })
	in.becomes(feature.Unsupported)
	return report.Endpoints[0]
}

func TestTheProbeGivesTheServersVerdict(t *testing.T) {
	for _, version := range rig.Versions(t) {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			requireSameVerdict(t, rig.Etcd(t, version).URL, supports(version))
		})
		t.Run(version+" behind the gRPC proxy", func(t *testing.T) {
			t.Parallel()
			// The proxy passes periodic notifications on, and those are no answers.
			etcd := rig.Etcd(t, version, rig.ProgressEvery(version, time.Second))
			requireSameVerdict(t, rig.GRPCProxy(t, etcd), false)
		})
	}
}
