package matrix

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/command/probe"
	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

func TestANewStoreTrustsAReplacedAuthority(t *testing.T) {
	t.Parallel()
	etcd := rig.SecureEtcd(t, rig.New)
	config := fixture.Config()
	config.Transport = etcd.Transport()
	config.Transport.TrustedCAFile = filepath.Join(t.TempDir(), "ca.pem")
	trust := func(file string) {
		authority, err := os.ReadFile(file)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(config.Transport.TrustedCAFile, authority, 0o600))
	}
	trust(etcd.TLS.TrustedCAFile)
	for range 2 { // With these, the pool has all its clients.
		kube137.Decorate(t, freshet.Decorator(), config)
	}

	etcd.Kill()
	next := rig.Identity(t, "etcd")
	etcd.Flags = append(etcd.Flags, "--cert-file", next.CertFile, "--key-file", next.KeyFile)
	etcd.TLS.TrustedCAFile = next.CertFile
	etcd.Start(t)
	trust(next.CertFile)

	store, _ := kube137.Decorate(t, freshet.Decorator(), config)
	fixture.Put(t, store, "ns/a", "")
	require.Equal(t, []string{"ns/a"}, fixture.IDs(fixture.List(t, store, fixture.At("", ""))))
}

// confine lets the member's client at one prefix alone.
func confine(t *testing.T, etcd *rig.Member, prefix string) {
	client, err := etcdconn.Dial(etcd.Transport())
	require.NoError(t, err)
	defer func() { _ = client.Close() }()
	ctx := t.Context()
	for _, name := range []string{"root", rig.ClientName} {
		_, err = client.UserAddWithOptions(ctx, name, "", &clientv3.UserAddOptions{NoPassword: true})
		require.NoError(t, err)
		_, err = client.RoleAdd(ctx, name)
		require.NoError(t, err)
		_, err = client.UserGrantRole(ctx, name, name)
		require.NoError(t, err)
	}
	_, err = client.RoleGrantPermission(ctx, rig.ClientName, prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermReadWrite))
	require.NoError(t, err)
	_, err = client.AuthEnable(ctx)
	require.NoError(t, err)
}

func TestAUserWithOnlyItsPrefixIsDeniedNoCall(t *testing.T) {
	for _, version := range []string{rig.Patched, rig.New} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			etcd := rig.SecureEtcd(t, version)
			confine(t, etcd, "/tenant/")
			config := fixture.Config()
			config.Transport, config.Prefix = etcd.Transport(), "/tenant"
			store, _ := kube137.Decorate(t, freshet.Decorator(), config)
			fixture.Put(t, store, "ns/a", "")
			fixture.Expect(t, fixture.Watch(t, store, fixture.WatchList("")), "ADDED ns/a", "END")

			// A watch that starts after etcd's revision gets no progress, which brings a trial about.
			late, _ := kube137.Decorate(t, freshet.Decorator(), config)
			watches := etcd.Calls(t, "Watch")
			err := late.GetList(t.Context(), "/pods", fixture.At("1000", ""), fixture.NewPodList())
			require.True(t, apistorage.IsTooLargeResourceVersion(err), "%v", err)
			require.Equal(t, watches+1, etcd.Calls(t, "Watch"))

			run := func(prefix string) probe.Report {
				ctx, cancel := context.WithTimeout(t.Context(), fixture.Timeout)
				defer cancel()
				report, err := probe.Run(ctx, etcd.Transport(), prefix)
				require.NoError(t, err)
				require.True(t, report.WatchList, "%+v", report)
				return report
			}
			require.Empty(t, run("/tenant").Endpoints[0].Error)
			require.Zero(t, etcd.Metric(t, "grpc_server_handled_total", `grpc_code="PermissionDenied"`))
			require.Contains(t, run("/registry").Endpoints[0].Error, "--etcd-prefix")
		})
	}
}
