package rig

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// VotersAndLearner starts a cluster of so many voters, and one learner after them.
func VotersAndLearner(t testing.TB, version string, voters int) []*Member {
	t.Helper()
	var members []*Member
	var peers []string
	for i := range voters + 1 {
		m := Planned(t, version)
		m.name = fmt.Sprint("member", i)
		members = append(members, m)
		peers = append(peers, m.name+"="+m.Peer)
	}
	// The strict check would refuse a new member for the first five seconds.
	flags := func(peers []string) []string {
		return []string{"--initial-cluster", strings.Join(peers, ","), "--heartbeat-interval=50", "--election-timeout=500", "--strict-reconfig-check=false"}
	}
	for _, m := range members[:voters] {
		m.Flags = flags(peers[:voters])
		require.NoError(t, m.Launch())
	}
	AwaitReady(t, members[:voters]...)

	learner := members[voters]
	_, err := fixture.Client(t, members[0].URL).MemberAddAsLearner(t.Context(), []string{learner.Peer})
	require.NoError(t, err)
	learner.Flags = append(flags(peers), "--initial-cluster-state=existing")
	require.NoError(t, learner.Launch())
	client := fixture.Client(t, learner.URL)
	require.NoError(t, learner.Await(func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := client.KV.Get(ctx, "ready")
		return etcdconn.FromLearner(err)
	}))
	return members
}

// HandOver makes another member the leader if this one is, as etcd does before a planned stop.
func (m *Member) HandOver(t testing.TB, heir *Member) {
	t.Helper()
	if m.Metric(t, "etcd_server_is_leader", "") == 0 {
		return
	}
	status, err := fixture.Client(t, heir.URL).Status(t.Context(), heir.URL)
	require.NoError(t, err)
	_, err = fixture.Client(t, m.URL).MoveLeader(t.Context(), status.Header.MemberId)
	require.NoError(t, err)
}

// GRPCProxy starts etcd's own proxy before a member, and returns its URL.
func GRPCProxy(t testing.TB, behind *Member) string {
	t.Helper()
	binary, err := EtcdBinary(behind.Version)
	require.NoError(t, err)
	address, err := FreeAddress()
	require.NoError(t, err)
	// The proxy dials the address that it advertises, which by default is a fixed port.
	process, err := Spawn(exec.Command(binary, "grpc-proxy", "start", "--endpoints", behind.URL,
		"--listen-addr", address, "--advertise-client-url", address, "--data-dir", t.TempDir()))
	require.NoError(t, err)
	t.Cleanup(process.Kill)
	front := &Member{Process: process, URL: "http://" + address}
	require.NoError(t, front.Ready())
	return front.URL
}
