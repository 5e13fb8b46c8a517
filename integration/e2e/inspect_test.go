//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestInspectNamesWhatIsWrong(t *testing.T) {
	ctx := t.Context()
	etcd := rig.Etcd(t, rig.New)
	direct := fixture.Client(t, etcd.URL)
	server := rig.Serve(t, t.TempDir(), "--etcd-servers", etcd.URL)
	widgets := server.InstallWidgets(t)
	put := func(namespace, name, value string) {
		_, err := direct.Put(ctx, path.Join("/registry/example.com/widgets", namespace, name), value)
		require.NoError(t, err)
	}
	widget := func(namespace, name, padding string) {
		put(namespace, name, fmt.Sprintf(`{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"namespace":%q,"name":%q},"spec":{"color":%q}}`, namespace, name, padding))
	}
	for i := range 300 {
		widget("default", fmt.Sprint("w", i), "")
	}
	scanned, err := widgets.List(ctx, metav1.ListOptions{LabelSelector: "unindexed"})
	require.NoError(t, err)
	put("broken", "junk", "no object")

	open := func(client rest.Interface, query string) io.ReadCloser {
		uri := "/apis/example.com/v1/namespaces/default/widgets?watch=true&resourceVersion=" + scanned.GetResourceVersion() + query
		body, err := client.Get().RequestURI(uri).Stream(ctx)
		require.NoError(t, err)
		t.Cleanup(func() { _ = body.Close() })
		return body
	}
	for range 99 {
		body := open(server.Raw(), "&fieldSelector=metadata.name%3Dw0")
		go func() { _, _ = io.Copy(io.Discard, body) }()
	}
	sleeper := &rig.Server{Config: rest.CopyConfig(server.Config)}
	sleeper.Config.Impersonate.UserName = "sleeper"
	sleeper.Config.UserAgent = "dozer/1"
	sleeper.Config.DisableCompression = true
	open(sleeper.Raw(), "&labelSelector=%21awake")
	// Together these are more than the connection's buffers hold.
	for i := range 200 {
		widget("default", "large", fmt.Sprint(i, strings.Repeat("x", 100<<10)))
	}
	widget("default", "w0", "changed")

	inspect := func(args ...string) *rig.Process {
		return rig.Run(t, rig.Command(t, "cmd/freshet"), append([]string{"inspect", "--kubeconfig", server.Kubeconfig}, args...)...)
	}
	watching := inspect("--watch", "--interval=200ms")
	for _, row := range []string{
		`\n[12] problems?\. \d caches with \d+ objects and 10\d watchers.\n`,
		`\nServer: freshet\S* on \S+, pid \d+, at https://127.0.0.1:\d+\n`,
		`widgets.example.com/v1 +302 .* 100 +0.0s +ready\n`,
		`behind\n  widgets.example.com/v1: \d+ .*\n    user: sleeper\n    user agent: dozer/1\n    address: 127.0.0.1:\d+\n    scope: /example.com/widgets/default/\n    labels: !awake\n\n`,
		`scan\n  widgets.example.com/v1: passed over 300 objects in 1 read, .*\n    user: admin\n(    .*\n)+    labels: unindexed\n`,
		`widgets.example.com/v1: it .*\n    key: /registry/example.com/widgets/broken/junk\n`,
		`(?s)^--- .*\n--- `,
	} {
		require.NoError(t, watching.Await(func() bool { return regexp.MustCompile(row).MatchString(watching.Stdout.String()) }), row)
	}
	watching.Signal(os.Interrupt)
	require.Zero(t, watching.Wait())

	asJSON := inspect("-o", "json")
	require.Zero(t, asJSON.Wait())
	var found report.Report
	require.NoError(t, json.Unmarshal([]byte(asJSON.Stdout.String()), &found))
	require.Equal(t, "widgets.example.com", found.Resources[0].Name)

	refused := inspect("--token", "wrong")
	require.Equal(t, 1, refused.Wait())
	require.Empty(t, refused.Stdout.String())
	require.Contains(t, refused.Stderr.String(), "may not get /debug/freshet")
	stranger := &rig.Server{Config: rest.AnonymousClientConfig(server.Config)}
	for _, path := range []string{report.Path, "/debug/pprof/heap"} {
		require.True(t, apierrors.IsUnauthorized(stranger.Raw().Get().AbsPath(path).Do(ctx).Error()), path)
		_, err := server.Raw().Get().AbsPath(path).DoRaw(ctx)
		require.NoError(t, err, path)
	}
}

// awaitInspect waits until the output of "freshet inspect" matches, with its wrapped lines joined.
func awaitInspect(t *testing.T, server *rig.Server, pattern string, args ...string) {
	t.Helper()
	var out string
	err := server.Await(func() bool {
		p := rig.Run(t, rig.Command(t, "cmd/freshet"), append([]string{"inspect", "--kubeconfig", server.Kubeconfig}, args...)...)
		p.Wait()
		out = strings.ReplaceAll(p.Stdout.String(), "\n        ", " ")
		return regexp.MustCompile(pattern).MatchString(out)
	})
	require.NoError(t, err, "%s\nis not in\n%s", pattern, out)
}

func TestInspectSaysThatEtcdIsAway(t *testing.T) {
	t.Parallel()
	etcd := rig.Etcd(t, rig.New)
	server := rig.Serve(t, t.TempDir(), "--etcd-servers", etcd.URL)
	awaitInspect(t, server, `^Healthy\.`)
	etcd.Kill()
	awaitInspect(t, server, `^1 problem(?s:.*)cut off, because 1 of 1 etcd endpoints cannot be reached, such as `+etcd.URL+`: .*refused`)
	etcd.Start(t)
	awaitInspect(t, server, `^Healthy\.`)
}

// The commands are those of docs/troubleshooting.md.
func TestTheCureForACorruptValue(t *testing.T) {
	t.Parallel()
	etcd := rig.Etcd(t, rig.New)
	server := rig.Serve(t, t.TempDir(), "--etcd-servers", etcd.URL)
	rig.Create(t, server.InstallWidgets(t), "good")
	_, err := fixture.Client(t, etcd.URL).Put(t.Context(), "/registry/example.com/widgets/default/junk", "no object")
	require.NoError(t, err)
	awaitInspect(t, server, `key: /registry/example.com/widgets/default/junk\n`, "--resource", "widgets")

	docs, err := os.ReadFile(rig.Path("docs", "troubleshooting.md"))
	require.NoError(t, err)
	cure := regexp.MustCompile(`echo '(.*)' > (\S+)\nkubectl (delete --raw \S+ -f) `).FindStringSubmatch(string(docs))
	options := path.Join(t.TempDir(), cure[2])
	require.NoError(t, os.WriteFile(options, []byte(cure[1]), 0o600))
	server.RunKubectl(t, append(strings.Fields(cure[3]), options)...)
	awaitInspect(t, server, `^Healthy\.`, "--resource", "widgets")
	require.Equal(t, "widget.example.com/good", strings.TrimSpace(server.RunKubectl(t, "get", "widgets", "-o", "name")))
}

func TestVersion(t *testing.T) {
	p := rig.Run(t, rig.Command(t, "cmd/freshet"), "version")
	require.Zero(t, p.Wait())
	require.Regexp(t, `^freshet \S+ go1\.\d+`, p.Stdout.String())
}

func TestInspectShowsViews(t *testing.T) {
	p := rig.Run(t, rig.Command(t, "cmd/freshet"), "inspect", "--kubeconfig", rig.StartFleet(t).Kubeconfig)
	require.Zero(t, p.Wait(), p.Stderr.String())
	require.Contains(t, p.Stdout.String(), "devices.fleet.example.com (view)")
}
