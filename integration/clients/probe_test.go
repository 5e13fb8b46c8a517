package clients

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/command/probe"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestProbe(t *testing.T) {
	t.Parallel()
	for version, want := range map[string]probe.Endpoint{
		rig.Old:     {},
		rig.Patched: {WatchList: true},
		rig.New:     {WatchList: true, RangeStream: true},
	} {
		t.Run(version, func(t *testing.T) {
			etcd := rig.SecureEtcd(t, version)
			args := []string{"probe", "--etcd-servers", etcd.URL,
				"--etcd-cafile", etcd.TLS.TrustedCAFile, "--etcd-certfile", etcd.TLS.CertFile, "--etcd-keyfile", etcd.TLS.KeyFile}
			p := rig.Run(t, rig.Command(t, "cmd/freshet"), append(args, "-o", "json")...)
			require.Equal(t, want.WatchList, p.Wait() == 0, p.Stderr.String())
			var report probe.Report
			require.NoError(t, json.Unmarshal([]byte(p.Stdout.String()), &report))
			want.Endpoint = etcd.URL
			want.Version = version
			want.ProgressMillis = report.Endpoints[0].ProgressMillis
			require.Equal(t, []probe.Endpoint{want}, report.Endpoints)
			require.Equal(t, want.WatchList, want.ProgressMillis > 0)
			require.Equal(t, want.WatchList, etcd.ProgressRequests(t) > 0)
			require.Zero(t, etcd.Calls(t, "Put", "Txn", "DeleteRange", "Compact", "LeaseGrant"))
		})
	}
}

func TestProbeTable(t *testing.T) {
	t.Parallel()
	etcd := rig.Etcd(t, rig.New)
	old := rig.Etcd(t, rig.Old)
	down := fixture.NewProxy(t, etcd.URL)
	down.Cut()
	p := rig.Run(t, rig.Command(t, "cmd/freshet"), "probe", "--timeout=3s", "--etcd-servers", etcd.URL+","+old.URL+","+down.URL)
	require.Equal(t, 1, p.Wait())
	require.Regexp(t, `^ENDPOINT .*\n\S+ +3.7.5 +yes +yes +[0-9.]+ ms\n\S+ +3.5.12 +no +no +-\n\S+ +- +- +- +- +\S.*\n$`, p.Stdout.String())
	require.Contains(t, p.Stderr.String(), "found version 3.5.12")

	fails(t, 1, "no endpoint has reported", "probe", "--timeout=1s", "--etcd-servers", down.URL)
	fails(t, 2, "is required", "probe")
	fails(t, 2, "neither table nor json", "probe", "--etcd-servers", etcd.URL, "-o", "yaml")
}

func TestServeOverMutualTLS(t *testing.T) {
	t.Parallel()
	etcd := rig.SecureEtcd(t, rig.New)
	flags := []string{"--etcd-servers", etcd.URL, "--etcd-cafile", etcd.TLS.TrustedCAFile}
	fails(t, 1, "is unreachable", append([]string{"serve", "--data-dir", t.TempDir(), "--listen", "127.0.0.1:0"}, flags...)...)
	server := rig.Serve(t, t.TempDir(), append(flags, "--etcd-certfile", etcd.TLS.CertFile, "--etcd-keyfile", etcd.TLS.KeyFile)...)
	require.Empty(t, names(t, server.InstallWidgets(t)))
}
