//go:build kube

package kube

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// fickleWebhook gives the object named "odd" another number with each conversion, while it is told to.
func fickleWebhook(t *testing.T, fickle *atomic.Bool) *httptest.Server {
	var calls atomic.Int64
	webhook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var review apiextensionsv1.ConversionReview
		assert.NoError(t, json.NewDecoder(req.Body).Decode(&review))
		review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
		for _, raw := range review.Request.Objects {
			obj := &object{}
			assert.NoError(t, obj.UnmarshalJSON(raw.Raw))
			obj.SetAPIVersion(review.Request.DesiredAPIVersion)
			if fickle.Load() && obj.GetName() == "odd" {
				obj.Object["number"] = calls.Add(1)
			}
			review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Object: obj})
		}
		_ = json.NewEncoder(w).Encode(review) // The server may have been killed.
	}))
	t.Cleanup(webhook.Close)
	return webhook
}

func gizmos(webhook *httptest.Server) string {
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: webhook.Certificate().Raw})
	const schema = "schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}"
	return fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gizmos.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Gizmo, plural: gizmos}
  versions: [{name: v1, served: true, storage: false, %[1]s}, {name: v2, served: true, storage: true, %[1]s}]
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: %[2]q, caBundle: %[3]s}}}`,
		schema, webhook.URL, base64.StdEncoding.EncodeToString(authority))
}

func TestTheVerdictGatesARollout(t *testing.T) {
	etcd := rig.Etcd(t, rig.New)
	var server *cluster
	restart := func(flags ...string) {
		if server != nil {
			server.Kill()
		}
		next, err := rig.StartKube(ourBinary(t), t.TempDir(), etcd.URL, flags...)
		require.NoError(t, err)
		t.Cleanup(next.Kill)
		server = &cluster{Server: next}
	}
	gate := func(flags ...string) (code int, out, complaint string) {
		p := rig.Run(t, rig.Command(t, "cmd/freshet"), append([]string{"inspect", "--kubeconfig", server.Kubeconfig, "--require-alike"}, flags...)...)
		fixture.Within(t, 4*time.Minute, "inspect has ended", p.Exited)
		return p.Wait(), p.Stdout.String(), p.Stderr.String()
	}
	// This gives the custom resource its caches, and reads no object.
	touchGizmos := func() {
		fixture.Eventually(t, "gizmos are served", func() bool { return server.Kubectl(t, "get", "gizmos", "-l", "none").Wait() == 0 })
	}

	restart("--freshet-mode=off")
	var fickle atomic.Bool
	server.apply(t, gizmos(fickleWebhook(t, &fickle)))
	touchGizmos()
	for _, name := range []string{"even", "odd", "other"} {
		server.apply(t, "apiVersion: example.com/v2\nkind: Gizmo\nmetadata: {name: "+name+"}")
	}
	code, _, complaint := gate("--wait=1s")
	require.Equal(t, 1, code)
	require.Regexp(t, `waiting: no resource has a shadow.*\nfreshet: no resource has a shadow`, complaint)

	restart("--freshet-mode=shadow", "--freshet-resource-modes=secrets=off")
	code, out, _ := gate("--wait=3m")
	require.Zero(t, code, out)
	require.Regexp(t, `^Healthy\.`, out)
	for _, one := range fetchReport(t, server.Server).Resources {
		require.True(t, one.Objects == 0 || one.Shadow.Objects > 0, one.Name)
	}

	fickle.Store(true)
	touchGizmos()
	differs := func() {
		code, out, complaint := gate("--wait=3m")
		require.Equal(t, 1, code)
		require.Contains(t, complaint, "differs from upstream in gizmos.example.com")
		require.Regexp(t, `gizmos.example.com/v1: a field differs \(contents .*\n +key: .*/odd\n +field: number\n`, out)
		require.Regexp(t, `freshet_shadow_differences_total{group="example.com",kind="contents",resource="gizmos"} [1-9]`, server.RunKubectl(t, "get", "--raw", "/metrics"))
	}
	differs()

	fickle.Store(false)
	server.RunKubectl(t, "patch", "crd", "gizmos.example.com", "--type=merge", "-p", `{"spec":{"names":{"shortNames":["gz"]}}}`)
	fixture.Eventually(t, "the shadows are gone", func() bool {
		return strings.Contains(server.RunKubectl(t, "get", "--raw", "/debug/freshet"), `"closed":true`)
	})
	differs()
	touchGizmos()
	differs()

	fixture.Eventually(t, "all else is alike", func() bool {
		_, out, _ = gate()
		return strings.Contains(out, " 0 not yet compared")
	})
	restart("--freshet-mode=shadow", out[strings.LastIndex(out, "\n--freshet")+1:len(out)-1])
	touchGizmos()
	found := fetchReport(t, server.Server).Resources
	require.Greater(t, len(found), 50)
	for _, one := range found {
		require.NotEqual(t, "secrets", one.Name)
		require.Equal(t, one.Name == "gizmos.example.com", one.Shadow != nil, one.Name)
	}
}
