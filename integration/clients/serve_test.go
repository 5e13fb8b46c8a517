// Package clients tests Freshet's commands through real clients.
package clients

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestMain(m *testing.M) {
	fixture.Quiet()
	m.Run()
}

func get(t *testing.T, config *rest.Config, path string) (int, string) {
	client, err := rest.HTTPClientFor(config)
	require.NoError(t, err)
	resp, err := client.Get(config.Host + path)
	require.NoError(t, err)
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp.StatusCode, string(body)
}

func names(t *testing.T, widgets dynamic.ResourceInterface) (found []string) {
	list, err := widgets.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, widget := range list.Items {
		found = append(found, widget.GetName())
	}
	return found
}

// fails runs freshet, which must end with an exit code and one line.
func fails(t *testing.T, code int, cause string, args ...string) {
	t.Helper()
	p := rig.Run(t, rig.Command(t, "cmd/freshet"), args...)
	require.Equal(t, code, p.Wait(), "%v: %s", args, &p.Stderr)
	require.Contains(t, p.Stderr.String(), cause)
	require.Equal(t, 1, strings.Count(p.Stderr.String(), "\n"), p.Stderr.String())
}

func TestOnlyTheOwnerGetsIn(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	server := rig.Serve(t, dir)
	for name, want := range map[string]os.FileMode{"kubeconfig": 0o600, "token": 0o600, "serving.pem": 0o600, "etcd": 0o700, "run": 0o700} {
		info, err := os.Stat(filepath.Join(dir, name))
		require.NoError(t, err)
		require.Equal(t, want, info.Mode().Perm(), name)
	}
	anonymous := rest.AnonymousClientConfig(server.Config)
	wrong := rest.CopyConfig(server.Config)
	wrong.BearerToken += "x"
	for _, path := range []string{"/apis", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", "/metrics", "/openapi/v3"} {
		for config, want := range map[*rest.Config]int{anonymous: http.StatusUnauthorized, wrong: http.StatusUnauthorized, server.Config: http.StatusOK} {
			code, _ := get(t, config, path)
			require.Equal(t, want, code, path)
		}
	}
	_, ready := get(t, anonymous, "/readyz")
	require.Equal(t, "ok", ready)
	require.NotContains(t, server.Stdout.String()+server.Stderr.String(), server.Config.BearerToken)
	require.NotContains(t, server.Stderr.String(), "ERROR")

	fails(t, 1, "is in use", "serve", "--data-dir", dir, "--listen", "127.0.0.1:0")
	_, ready = get(t, anonymous, "/readyz")
	require.Equal(t, "ok", ready)
}

func TestAFailureToStartIsOneLine(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = taken.Close() }()
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	dead := fixture.NewProxy(t, "http://"+taken.Addr().String())
	dead.Cut()

	for _, test := range []struct {
		code  int
		cause string
		flags []string
	}{
		{1, "address already in use", []string{"--listen", taken.Addr().String()}},
		{1, "is not HOST:PORT", []string{"--listen", "6443"}},
		{1, "is not writable", []string{"--data-dir", filepath.Join(file, "data")}},
		{1, "is unreachable", []string{"--etcd-servers", dead.URL}},
		{1, "TLS files", []string{"--etcd-servers", dead.URL, "--etcd-cafile", file + ".missing"}},
		{2, "unknown flag", []string{"--colour"}},
		{2, "is not a URL", []string{"--etcd-servers", "ftp://127.0.0.1"}},
		{2, "go together", []string{"--etcd-servers", dead.URL, "--etcd-certfile", file}},
		{2, "invalid argument", []string{"--etcd-compaction-interval", "often"}},
		{2, "a size from 16Mi to 64Gi", []string{"--etcd-quota", "2GB"}},
		{2, "a size from 16Mi to 64Gi", []string{"--etcd-quota", "512"}},
		{2, "a size from 16Mi to 64Gi", []string{"--etcd-quota", "1Ei"}},
		{2, "is for the embedded etcd", []string{"--etcd-quota", "1Gi", "--etcd-servers", dead.URL}},
	} {
		fails(t, test.code, test.cause, append([]string{"serve", "--data-dir", t.TempDir(), "--listen", "127.0.0.1:0"}, test.flags...)...)
	}
	fails(t, 2, "unknown command", "start")
}

func TestAcknowledgedWritesSurviveAKillAndASignal(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	server := rig.Serve(t, dir)
	widgets := server.InstallWidgets(t)
	var acknowledged []string
	for i := 0; ; i++ {
		if i == 30 {
			go server.Signal(syscall.SIGKILL)
		}
		widget, err := widgets.Create(t.Context(), rig.Widget(fmt.Sprint("w", i)), metav1.CreateOptions{})
		if err != nil {
			break
		}
		acknowledged = append(acknowledged, widget.GetName())
	}
	require.GreaterOrEqual(t, len(acknowledged), 30)
	server.Kill()

	token := server.Config.BearerToken
	server = rig.Serve(t, dir)
	require.Equal(t, token, server.Config.BearerToken)
	widgets = server.Widgets(t)
	require.Subset(t, names(t, widgets), acknowledged)

	w, err := widgets.Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=w0"})
	require.NoError(t, err)
	defer w.Stop()
	fixture.Expect(t, w, "ADDED default/w0")
	server.Signal(syscall.SIGTERM)
	require.Zero(t, server.Wait(), server.Stderr.String())
	fixture.Expect(t, w, "CLOSED")
	require.Subset(t, names(t, rig.Serve(t, dir).Widgets(t)), acknowledged)
}
