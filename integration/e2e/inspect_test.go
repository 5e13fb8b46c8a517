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
		`widgets.example.com/v1 +302 .* 100 +\d+ +0.0s +ready\n`,
		`behind\nRESOURCE.*\nwidgets.example.com/v1 +\d+ .* sleeper +/example.com/widgets/default/ +!awake +-\n\n`,
		`scan\nRESOURCE.*\nwidgets.example.com/v1 +300 +1 .* admin +/example.com/widgets/default/ +unindexed `,
		`widgets.example.com/v1 +/example.com/widgets/broken/junk\n`,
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

func TestInspectShowsViews(t *testing.T) {
	p := rig.Run(t, rig.Command(t, "cmd/freshet"), "inspect", "--kubeconfig", rig.StartFleet(t).Kubeconfig)
	require.Zero(t, p.Wait(), p.Stderr.String())
	require.Contains(t, p.Stdout.String(), "devices.fleet.example.com (view)")
}
