//go:build e2e

package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/freshet-io/freshet/integration/rig"
)

func TestKubernetesFluentClient(t *testing.T) {
	onEachEtcd(t, func(t *testing.T, flags ...string) {
		server := rig.Serve(t, t.TempDir(), flags...)
		widgets := server.InstallWidgets(t)
		rig.Create(t, widgets, "before")
		t.Setenv("KUBECONFIG", server.Kubeconfig)
		node := rig.Run(t, "node", "watch.js")
		awaitOutput(t, node, &node.Stdout, "CONNECTED")

		rig.Create(t, widgets, "after")
		k := newKubectl(t, server)
		k.run("label", "widget", "after", "seen=yes")
		k.run("delete", "widget", "before")
		awaitOutput(t, node, &node.Stdout, "DELETED before\n")
		require.Equal(t, "ADDED before\nCONNECTED\nADDED after\nMODIFIED after\nDELETED before\n", node.Stdout.String())
	})
}

// The client never asks for a watch-list, which alone is compressed. So a proxy asks for it, and passes the bytes on.
func TestKubernetesFluentClientReadsACompressedWatchToItsEnd(t *testing.T) {
	server := rig.Serve(t, t.TempDir())
	widgets := server.InstallWidgets(t)
	rig.Create(t, widgets, "before")
	transport, err := rest.TransportFor(server.Config)
	require.NoError(t, err)
	target, err := url.Parse(server.Config.Host)
	require.NoError(t, err)
	proxy := httptest.NewTLSServer(&httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Del("Authorization")
			if r.In.URL.Query().Has("watch") {
				r.Out.URL.RawQuery = "watch=true&allowWatchBookmarks=true&timeoutSeconds=4"
			}
		},
		ModifyResponse: func(response *http.Response) error {
			assert.Equal(t, response.Request.URL.Query().Has("watch"), response.Header.Get("Content-Encoding") == "gzip")
			return nil
		},
	})
	t.Cleanup(proxy.Close)
	authority, err := cert.EncodeCertificates(proxy.Certificate())
	require.NoError(t, err)
	kubeconfig, err := clientcmd.LoadFromFile(server.Kubeconfig)
	require.NoError(t, err)
	for _, cluster := range kubeconfig.Clusters {
		*cluster = api.Cluster{Server: proxy.URL, CertificateAuthorityData: authority}
	}
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "kubeconfig"))
	require.NoError(t, clientcmd.WriteToFile(*kubeconfig, os.Getenv("KUBECONFIG")))

	node := rig.Run(t, "node", "watch.js")
	awaitOutput(t, node, &node.Stdout, "BOOKMARK")
	for _, name := range []string{"first", "second"} {
		rig.Create(t, widgets, name)
		awaitOutput(t, node, &node.Stdout, "ADDED "+name)
	}
	require.NoError(t, node.Await(func() bool { return strings.Count(node.Stdout.String(), "CONNECTED") > 1 }))
	require.NotContains(t, node.Stdout.String(), "error")
}
