package rig

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// Member is one etcd server. Its exported fields apply from its next Start.
type Member struct {
	*Process
	Version string
	Dir     string
	// URL is where clients reach it, and Peer where other members do.
	URL, Peer string
	Flags     []string
	// TLS is the transport of a member that demands a client certificate.
	TLS storagebackend.TransportConfig

	name, listenPeer, metrics string
	peers                     *fixture.Proxy
}

// NewMember chooses the addresses of a lone member.
func NewMember(version, dir string, flags ...string) (*Member, error) {
	m := &Member{Version: version, Dir: dir, Flags: flags, name: filepath.Base(dir)}
	for _, url := range []*string{&m.URL, &m.listenPeer, &m.metrics} {
		address, err := FreeAddress()
		if err != nil {
			return nil, err
		}
		*url = "http://" + address
	}
	m.Peer = m.listenPeer
	return m, nil
}

// Launch starts the process, and does not wait for it to serve.
func (m *Member) Launch() error {
	binary, err := EtcdBinary(m.Version)
	if err != nil {
		return err
	}
	args := []string{
		"--name", m.name, "--data-dir", m.Dir, "--logger=zap", "--log-level=error",
		"--listen-client-urls", m.URL, "--advertise-client-urls", m.URL, "--listen-metrics-urls", m.metrics,
		"--listen-peer-urls", m.listenPeer, "--initial-advertise-peer-urls", m.Peer,
		// Tests end processes, and never the machine. Waiting for a busy disk would cost a cluster its leader.
		"--unsafe-no-fsync",
	}
	if !slices.Contains(m.Flags, "--initial-cluster") {
		// A lone member need not wait a second to elect itself.
		args = append(args, "--initial-cluster", m.name+"="+m.Peer, "--heartbeat-interval=10", "--election-timeout=100")
	}
	m.Process, err = Spawn(exec.Command(binary, append(args, m.Flags...)...))
	return err
}

// Transport reaches this member alone.
func (m *Member) Transport() storagebackend.TransportConfig {
	transport := m.TLS
	transport.ServerList = []string{m.URL}
	return transport
}

// Ready waits until the member answers a linearizable read.
func (m *Member) Ready() error {
	client, err := etcdconn.Dial(m.Transport())
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	return m.Await(func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_, err := client.KV.Get(ctx, "ready")
		return err == nil
	})
}

// AwaitReady waits until each of these voters reaches its leader.
func AwaitReady(t testing.TB, voters ...*Member) {
	t.Helper()
	for _, m := range voters {
		require.NoError(t, m.Ready())
	}
}

// Start starts the member, for the first time or after Kill, and waits for it.
func (m *Member) Start(t testing.TB) {
	t.Helper()
	require.NoError(t, m.Launch())
	require.NoError(t, m.Ready())
}

// Planned returns a lone member that has not started, and ends with the test.
func Planned(t testing.TB, version string, flags ...string) *Member {
	t.Helper()
	m, err := NewMember(version, filepath.Join(t.TempDir(), "etcd"), flags...)
	require.NoError(t, err)
	t.Cleanup(func() {
		if m.Process == nil {
			return
		}
		if t.Failed() && m.Exited() {
			t.Logf("%s had ended, with %v:\n%s", m.name, m.cmd.ProcessState, &m.Stderr)
		}
		m.Kill()
	})
	return m
}

// Etcd starts a lone member.
func Etcd(t testing.TB, version string, flags ...string) *Member {
	t.Helper()
	m := Planned(t, version, flags...)
	m.Start(t)
	return m
}

// ProgressEvery returns the flag that sets the interval of progress notifications.
func ProgressEvery(version string, interval time.Duration) string {
	if version < "3.6" {
		return "--experimental-watch-progress-notify-interval=" + interval.String()
	}
	return "--watch-progress-notify-interval=" + interval.String()
}

// SecureEtcd starts a lone member that demands a client certificate.
func SecureEtcd(t testing.TB, version string) *Member {
	t.Helper()
	m := Planned(t, version)
	m.secure(Identity(t, "etcd"), Identity(t, ClientName))
	m.Start(t)
	return m
}

func (m *Member) secure(server, client transport.TLSInfo) {
	m.Flags = append(m.Flags, "--client-cert-auth", "--trusted-ca-file", client.CertFile, "--cert-file", server.CertFile, "--key-file", server.KeyFile)
	m.URL = strings.Replace(m.URL, "http", "https", 1)
	m.TLS = storagebackend.TransportConfig{TrustedCAFile: server.CertFile, CertFile: client.CertFile, KeyFile: client.KeyFile}
}

// SecureCluster is a SteadyCluster whose members demand a client certificate.
func SecureCluster(t testing.TB, version string, size int) []*Member {
	t.Helper()
	server, client := Identity(t, "etcd"), Identity(t, ClientName)
	return cluster(t, steadyElections, slices.Repeat([]string{version}, size), func(m *Member) { m.secure(server, client) })
}

// Cluster starts a member of each version. It soon replaces a leader that is lost.
func Cluster(t testing.TB, versions ...string) []*Member {
	t.Helper()
	return cluster(t, "--election-timeout=500", versions, func(*Member) {})
}

// SteadyCluster is a Cluster that keeps its leader on a busy machine too.
func SteadyCluster(t testing.TB, versions ...string) []*Member {
	t.Helper()
	return cluster(t, steadyElections, versions, func(*Member) {})
}

const steadyElections = "--election-timeout=5000"

func cluster(t testing.TB, electionFlag string, versions []string, adjust func(*Member)) []*Member {
	t.Helper()
	var members []*Member
	var peers []string
	for i, version := range versions {
		m := Planned(t, version)
		m.name = fmt.Sprint("member", i)
		m.peers = fixture.NewProxy(t, m.listenPeer)
		m.Peer = m.peers.URL
		members = append(members, m)
		peers = append(peers, m.name+"="+m.Peer)
	}
	for _, m := range members {
		m.Flags = []string{"--initial-cluster", strings.Join(peers, ","), "--heartbeat-interval=50", electionFlag}
		adjust(m)
		require.NoError(t, m.Launch())
	}
	AwaitReady(t, members...)
	return members
}

// Isolate cuts a member off from its peers, but not from its clients.
func Isolate(members []*Member, victim *Member) (mend func()) {
	for _, m := range members {
		m.peers.CutThoseWith(victim.Peer + "\r\n") // a member names itself in a header
	}
	victim.peers.Cut()
	return func() {
		for _, m := range members {
			m.peers.Mend()
		}
	}
}

// URLs returns the members' client URLs.
func URLs(members []*Member) (urls []string) {
	for _, m := range members {
		urls = append(urls, m.URL)
	}
	return urls
}

// Metric sums the member's series of one name whose labels hold a text.
func (m *Member) Metric(t testing.TB, name, labels string) (sum float64) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get(m.metrics + "/metrics")
	require.NoError(t, err)
	defer func() { _ = resp.Body.Close() }()
	for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
		series, text, _ := strings.Cut(lines.Text(), " ")
		family, _, _ := strings.Cut(series, "{")
		if family == name && strings.Contains(series, labels) {
			value, err := strconv.ParseFloat(text, 64)
			require.NoError(t, err)
			sum += value
		}
	}
	return sum
}

// Calls counts the gRPC calls of these methods that the member has received.
func (m *Member) Calls(t testing.TB, methods ...string) (sum int) {
	t.Helper()
	for _, method := range methods {
		sum += int(m.Metric(t, "grpc_server_started_total", `grpc_method="`+method+`"`))
	}
	return sum
}

// ProgressRequests counts them at the server. Freshet sends one other message
// on each watch stream, the one that creates its watch.
func (m *Member) ProgressRequests(t testing.TB) int {
	t.Helper()
	received := m.Metric(t, "grpc_server_msg_received_total", `grpc_method="Watch"`)
	return max(0, int(received)-m.Calls(t, "Watch"))
}
