//go:build kube

package kube

// This file runs a stock control plane, and aggregates servers behind it.

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/dynamic"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

type cluster struct {
	*rig.Server
	core *clientset.Clientset
	// proxy is the aggregator's identity.
	proxy transport.TLSInfo
}

func startCluster(t testing.TB) *cluster {
	c := &cluster{proxy: rig.Identity(t, "aggregator")}
	var err error
	c.Server, err = rig.StartKube(stockBinary(t), t.TempDir(), rig.Etcd(t, rig.New).URL,
		"--client-ca-file", rig.Identity(t, "clients").CertFile,
		"--proxy-client-cert-file", c.proxy.CertFile, "--proxy-client-key-file", c.proxy.KeyFile,
		"--requestheader-client-ca-file", c.proxy.CertFile, "--requestheader-allowed-names", "aggregator",
		"--requestheader-username-headers", "X-Remote-User", "--requestheader-group-headers", "X-Remote-Group",
		"--requestheader-extra-headers-prefix", "X-Remote-Extra-")
	require.NoError(t, err)
	t.Cleanup(c.Kill)
	c.core = clientset.NewForConfigOrDie(c.Config)
	c.InstallWidgets(t)
	return c
}

// startControllers runs the collector and the namespace controller, each under its own service account.
// They find new resources only twice a minute, so all should be there by now.
func (c *cluster) startControllers(t testing.TB) {
	binary, err := rig.ControllerManagerBinary()
	require.NoError(t, err)
	manager := c.kubeconfig(t, &api.AuthInfo{Token: c.Config.BearerToken, Impersonate: user.KubeControllerManager})
	// At the default rate, the thousands of dependents would take many minutes.
	rig.Run(t, binary, "--kubeconfig", manager, "--secure-port=0", "--leader-elect=false", "--use-service-account-credentials", "--kube-api-qps=500", "--kube-api-burst=500",
		"--controllers=garbage-collector-controller,namespace-controller")
	c.awaitCollector(t, "default")
}

func (c *cluster) kubeconfig(t testing.TB, who *api.AuthInfo) string {
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(api.Config{
		Clusters:  map[string]*api.Cluster{"kube": {Server: c.Config.Host, CertificateAuthority: c.Config.CAFile}},
		AuthInfos: map[string]*api.AuthInfo{"kube": who},
		Contexts:  map[string]*api.Context{"kube": {Cluster: "kube", AuthInfo: "kube"}}, CurrentContext: "kube",
	}, path))
	return path
}

func (c *cluster) as(name string) *rest.Config {
	config := rest.CopyConfig(c.Config)
	config.Impersonate.UserName = name
	return config
}

func (c *cluster) apply(t testing.TB, manifest string) {
	path := filepath.Join(t.TempDir(), "manifest.yaml")
	require.NoError(t, os.WriteFile(path, []byte(manifest), 0o600))
	c.RunKubectl(t, "apply", "-f", path)
}

// service stands in for a Service. It sends each request to the next of its backends.
type service struct {
	backends atomic.Pointer[[]string]
	turn     atomic.Int64
}

// expose points a group's APIService at a new service on loopback.
func (c *cluster) expose(t testing.TB, group, namespace, name string, trusted *x509.CertPool, backends ...string) *service {
	s := &service{}
	s.backends.Store(&backends)
	identity, err := tls.LoadX509KeyPair(c.proxy.CertFile, c.proxy.KeyFile)
	require.NoError(t, err)
	balancer := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			all := *s.backends.Load()
			r.SetURL(&url.URL{Scheme: "https", Host: strings.TrimPrefix(all[s.turn.Add(1)%int64(len(all))], "https://")})
		},
		Transport:     &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted, Certificates: []tls.Certificate{identity}}, ForceAttemptHTTP2: true},
		FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		// The aggregator answers so for a Service without a backend.
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusServiceUnavailable) },
	})
	authority, key, err := cert.GenerateSelfSignedCertKey(name+"."+namespace+".svc", nil, nil)
	require.NoError(t, err)
	serving, err := tls.X509KeyPair(authority, key)
	require.NoError(t, err)
	balancer.TLS, balancer.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{serving}}, true
	balancer.StartTLS()
	t.Cleanup(func() { _ = balancer.Config.Close() })

	c.apply(t, fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {namespace: %[2]s, name: %[3]s}
spec: {type: ExternalName, externalName: 127.0.0.1}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.%[1]s}
spec: {group: %[1]s, version: v1, groupPriorityMinimum: 1000, versionPriority: 10, caBundle: %[5]s, service: {namespace: %[2]s, name: %[3]s, port: %[4]s}}`,
		group, namespace, name, balancer.URL[strings.LastIndex(balancer.URL, ":")+1:], base64.StdEncoding.EncodeToString(authority)))
	c.awaitGroup(t, group)
	return s
}

func (c *cluster) awaitGroup(t testing.TB, group string) {
	fixture.Eventually(t, group+" is in discovery", func() bool {
		_, found, _, err := c.core.GroupsAndMaybeResources()
		return err == nil && found[schema.GroupVersion{Group: group, Version: "v1"}] != nil && c.Raw().Get().AbsPath("/apis", group, "v1").Do(t.Context()).Error() == nil
	})
}

// deployApplications applies the example's manifests, and does for its Deployment what a kubelet would.
func (c *cluster) deployApplications(t testing.TB) {
	example := func(file string) string { return rig.Path("examples", "applications", file) }
	c.RunKubectl(t, "apply", "-f", example("helmreleases.yaml"))
	c.RunKubectl(t, "wait", "--for=condition=Established", "-f", example("helmreleases.yaml"))
	// The aggregator must not dial the cluster IP of the manifest's Service.
	manifests, err := os.ReadFile(example("deploy.yaml"))
	require.NoError(t, err)
	c.RunKubectl(t, "apply", "--dry-run=client", "-f", example("deploy.yaml"))
	beforeService, _, _ := strings.Cut(string(manifests), "---\napiVersion: v1\nkind: Service\n")
	c.apply(t, beforeService)
	c.RunKubectl(t, "create", "clusterrolebinding", "tenants", "--clusterrole=applications:tenant", "--user=red", "--user=blue")

	deployment, err := c.core.AppsV1().Deployments("applications").Get(t.Context(), "applications", metav1.GetOptions{})
	require.NoError(t, err)
	serving := rig.Identity(t, "applications")
	trusted, err := cert.NewPool(serving.CertFile)
	require.NoError(t, err)
	var replicas []string
	for range *deployment.Spec.Replicas {
		replicas = append(replicas, c.runPod(t, deployment, serving))
	}
	c.expose(t, "apps.example.com", "applications", "applications", trusted, replicas...)
	c.inspectPod(t, replicas[0], serving.CertFile)
}

// inspectPod follows docs/inspect.md. The pod's address stands in for the forwarded port.
func (c *cluster) inspectPod(t testing.TB, address, authority string) {
	c.RunKubectl(t, "create", "serviceaccount", "inspector")
	c.RunKubectl(t, "create", "clusterrole", "inspector", "--verb=get", "--non-resource-url=/debug/freshet")
	c.RunKubectl(t, "create", "clusterrolebinding", "inspector", "--clusterrole=inspector", "--serviceaccount=default:inspector")
	inspect := rig.Run(t, rig.Command(t, "cmd/freshet"), "inspect", "--kubeconfig", os.DevNull, "--server", "https://"+address,
		"--token", strings.TrimSpace(c.RunKubectl(t, "create", "token", "inspector")), "--certificate-authority", authority)
	require.Zero(t, inspect.Wait(), inspect.Stderr.String())
	require.Contains(t, inspect.Stdout.String(), "applications.apps.example.com (view)")
}

func (c *cluster) runPod(t testing.TB, deployment *appsv1.Deployment, serving transport.TLSInfo) (address string) {
	pod := deployment.Spec.Template.Spec
	token, err := c.core.CoreV1().ServiceAccounts(deployment.Namespace).CreateToken(t.Context(), pod.ServiceAccountName, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	account := c.kubeconfig(t, &api.AuthInfo{Token: token.Status.Token})
	address, err = rig.FreeAddress()
	require.NoError(t, err)
	host, port, _ := strings.Cut(address, ":")
	command := exec.Command(rig.Command(t, "examples/applications"), append(pod.Containers[0].Args,
		"--host-kubeconfig", account, "--authentication-kubeconfig", account, "--authorization-kubeconfig", account,
		"--bind-address", host, "--secure-port", port, "--tls-cert-file", serving.CertFile, "--tls-private-key-file", serving.KeyFile)...)
	// A kubelet tells each pod where its cluster is.
	clusterHost, clusterPort, _ := strings.Cut(strings.TrimPrefix(c.Config.Host, "https://"), ":")
	command.Env = append(os.Environ(), "KUBERNETES_SERVICE_HOST="+clusterHost, "KUBERNETES_SERVICE_PORT="+clusterPort)
	process := rig.RunCommand(t, command)
	probe, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(&rest.Config{Host: "https://" + address, QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAFile: serving.CertFile}}))
	require.NoError(t, err)
	require.NoError(t, process.Await(func() bool {
		return probe.Get().AbsPath(pod.Containers[0].ReadinessProbe.HTTPGet.Path).Do(t.Context()).Error() == nil
	}))
	t.Cleanup(func() { require.NotContains(t, process.Stderr.String(), "forbidden", "its role is too small") })
	return address
}
