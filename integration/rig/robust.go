package rig

import (
	"context"
	"net/http"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// JoinAsLearner adds a member without a vote to a Cluster, and waits until it answers.
func JoinAsLearner(t testing.TB, voters []*Member) *Member {
	t.Helper()
	m := Planned(t, voters[0].Version)
	m.name = "learner"
	client := fixture.Client(t, URLs(voters)...)
	// A cluster takes no member until its own have been connected for five seconds.
	fixture.Eventually(t, "the cluster takes a learner", func() bool {
		time.Sleep(100 * time.Millisecond)
		_, err := client.MemberAddAsLearner(t.Context(), []string{m.Peer})
		return err == nil
	})
	m.Flags = append(slices.Clone(voters[0].Flags), "--initial-cluster-state=existing")
	m.Flags[slices.Index(m.Flags, "--initial-cluster")+1] += "," + m.name + "=" + m.Peer
	// It asks any voter for the list of members, so each must have heard of it.
	AwaitReady(t, voters...)
	require.NoError(t, m.Launch())
	require.NoError(t, m.Await(func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		status, err := client.Status(ctx, m.URL)
		return err == nil && status.IsLearner
	}))
	return m
}

// Freeze stops members with SIGSTOP, and returns once each has failed to answer.
// Their connections stay open.
func Freeze(t testing.TB, members ...*Member) (thaw func()) {
	t.Helper()
	for _, m := range members {
		m.Signal(syscall.SIGSTOP)
	}
	for _, m := range members {
		fixture.Eventually(t, "a stopped member is silent", m.silent)
	}
	return func() {
		for _, m := range members {
			m.Signal(syscall.SIGCONT)
		}
	}
}

// silent reports whether the member takes a connection, and then says nothing.
func (m *Member) silent() bool {
	client := http.Client{Timeout: 100 * time.Millisecond, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get(m.metrics + "/livez")
	if err == nil {
		_ = resp.Body.Close()
	}
	return os.IsTimeout(err)
}

// BackUp copies the members' data as it is at one moment. The result kills them
// all, and launches them on that copy. It may be called once.
//
// A copy that takes five seconds ends the connections between the members, and
// etcd loses a write until they are back. Call AwaitReady before one that must succeed.
func BackUp(t testing.TB, members ...*Member) (restore func()) {
	t.Helper()
	thaw := Freeze(t, members...)
	defer thaw()
	for _, m := range members {
		require.NoError(t, os.CopyFS(m.Dir+".backup", os.DirFS(m.Dir)))
	}
	return func() {
		for _, m := range members {
			m.Kill()
		}
		for _, m := range members {
			require.NoError(t, os.RemoveAll(m.Dir))
			require.NoError(t, os.Rename(m.Dir+".backup", m.Dir))
			require.NoError(t, m.Launch())
		}
	}
}
