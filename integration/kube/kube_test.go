//go:build kube

// Package kube compares kube-apiserver on Freshet with the stock one, on one etcd.
package kube

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/v3/kubernetes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clientset "k8s.io/client-go/kubernetes"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestMain(m *testing.M) {
	fixture.Quiet()
	m.Run()
}

const (
	namespace = "compared"
	// eventNamespace is apart, as the servers write events of their own about the services.
	eventNamespace = "events"
)

// pair is the two servers.
type pair struct {
	ours, stock *rig.Server
	etcd        *kubernetes.Client
	// from is a resource version from before the objects.
	from string
}

func start(t *testing.T) *pair {
	etcd := rig.Etcd(t, rig.New)
	encryption := filepath.Join(t.TempDir(), "encryption.yaml")
	key := base64.StdEncoding.EncodeToString([]byte(rand.Text()[:16]))
	require.NoError(t, os.WriteFile(encryption, fmt.Appendf(nil, `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{aesgcm: {keys: [{name: only, secret: %q}]}}]}]`, key), 0o600))
	run := func(main string) *rig.Server {
		server, err := rig.StartKube(kubeBinary(t, main), t.TempDir(), etcd.URL, "--encryption-provider-config", encryption, "--disable-admission-plugins", "NamespaceLifecycle")
		require.NoError(t, err)
		t.Cleanup(server.Kill)
		return server
	}
	return &pair{ours: run(rig.KubeOnFreshet), stock: run(rig.KubeStock), etcd: fixture.Client(t, etcd.URL)}
}

// fill writes three objects of each resource, through the servers in turn.
func (p *pair) fill(t *testing.T) {
	ctx := t.Context()
	p.ours.RunKubectl(t, "create", "namespace", namespace)
	p.stock.RunKubectl(t, "create", "namespace", eventNamespace)
	p.ours.InstallWidgets(t)
	p.stock.Widgets(t)
	p.from = fmt.Sprint(fixture.Touch(t, p.etcd))
	for i, server := range []*rig.Server{p.ours, p.stock, p.ours} {
		core := clientset.NewForConfigOrDie(server.Config).CoreV1()
		named := metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("object-", i), Labels: map[string]string{"even": fmt.Sprint(i%2 == 0)}}
		pod := &corev1.Pod{ObjectMeta: named, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "image"}}}}
		_, err := core.Pods(namespace).Create(ctx, pod, metav1.CreateOptions{})
		require.NoError(t, err)
		binding := &corev1.Binding{ObjectMeta: named, Target: corev1.ObjectReference{Kind: "Node", Name: fmt.Sprint("node-", i%2)}}
		require.NoError(t, core.Pods(namespace).Bind(ctx, binding, metav1.CreateOptions{}))
		_, err = core.Secrets(namespace).Create(ctx, &corev1.Secret{ObjectMeta: named, StringData: map[string]string{"word": "hush"}}, metav1.CreateOptions{})
		require.NoError(t, err)
		event := &corev1.Event{ObjectMeta: named, Reason: "Tested", InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: eventNamespace, Name: named.Name}}
		event.Namespace = eventNamespace
		_, err = core.Events(eventNamespace).Create(ctx, event, metav1.CreateOptions{})
		require.NoError(t, err)
		widget := rig.Widget(named.Name)
		widget.SetLabels(named.Labels)
		_, err = server.Client.Resource(rig.Widgets).Namespace(namespace).Create(ctx, widget, metav1.CreateOptions{})
		require.NoError(t, err)

		// No server writes these formats any more.
		p.store(t, "services/specs", "Service", named, fmt.Sprintf(`{"clusterIP":"10.0.0.%d","ports":[{"port":80}]}`, 10+i))
		p.store(t, "persistentvolumeclaims", "PersistentVolumeClaim", named, `{"dataSource":{"kind":"PersistentVolumeClaim","name":"origin"}}`)
	}
}

func (p *pair) store(t *testing.T, directory, kind string, named metav1.ObjectMeta, spec string) {
	named.UID = types.UID(kind + named.Name)
	named.CreationTimestamp = metav1.Now()
	metadata, err := json.Marshal(named)
	require.NoError(t, err)
	value := fmt.Sprintf(`{"apiVersion":"v1","kind":%q,"metadata":%s,"spec":%s}`, kind, metadata, spec)
	_, err = p.etcd.Put(t.Context(), path.Join("/registry", directory, namespace, named.Name), value)
	require.NoError(t, err)
}

// resource is one that is compared.
type resource struct {
	api, name string
	// shows is in the JSON of each object, and changes counts the events since pair.from.
	shows   string
	changes int
}

var resources = []resource{
	{"/api/v1", "pods", `"nodeName":"node-`, 6},
	{"/api/v1", "services", `"clusterIPs":["10.0.0.`, 3},
	{"/api/v1", "persistentvolumeclaims", `"dataSourceRef":{`, 3},
	{"/api/v1", "secrets", `"word":"aHVzaA=="`, 3},
	{"/api/v1", "events", `"reason":"Tested"`, 3},
	{"/apis/example.com/v1", "widgets", `"kind":"Widget"`, 3},
}

func (r resource) namespace() string {
	if r.name == "events" {
		return eventNamespace
	}
	return namespace
}

func (r resource) path() string { return path.Join(r.api, "namespaces", r.namespace(), r.name) }

func TestBothServersAnswerAlike(t *testing.T) {
	p := start(t)
	p.fill(t)
	t.Run("storage", p.checkStorage)
	for _, r := range resources {
		t.Run(r.name, func(t *testing.T) {
			for _, f := range formats {
				if f != protobuf || r.name != "widgets" {
					t.Run(f.name, func(t *testing.T) { p.compare(t, r, f) })
				}
			}
			t.Run("kubectl", func(t *testing.T) { p.compareKubectl(t, r.name, "--namespace", r.namespace()) })
		})
	}
	t.Run("CRDs", func(t *testing.T) { p.compareKubectl(t, "crds") })
	t.Run("live events", p.compareLiveEvents)
	t.Run("delivery", p.compareDelivery)
}

// checkStorage shows that the comparison is one of two different things.
func (p *pair) checkStorage(t *testing.T) {
	cached := func(s *rig.Server) (names []string) {
		for _, match := range regexp.MustCompile(`(?m)^freshet_watchers\{.*resource="(\w+)"`).FindAllStringSubmatch(s.RunKubectl(t, "get", "--raw", "/metrics"), -1) {
			names = append(names, match[1])
		}
		return names
	}
	require.Subset(t, cached(p.ours), []string{"pods", "services", "secrets", "apiservices", "customresourcedefinitions", "widgets"})
	require.Empty(t, cached(p.stock))
	secret, err := p.etcd.KV.Get(t.Context(), "/registry/secrets/"+namespace+"/object-0")
	require.NoError(t, err)
	require.True(t, bytes.HasPrefix(secret.Kvs[0].Value, []byte("k8s:enc:aesgcm:")))
}

func (p *pair) compareKubectl(t *testing.T, args ...string) {
	for _, flags := range [][]string{{"-o", "yaml"}, {"-o", "wide"}, {"-o", "json", "--chunk-size=1"}} {
		get := slices.Concat([]string{"get"}, args, flags)
		words := func(s *rig.Server) []string { return strings.Fields(ageless(s.RunKubectl(t, get...))) }
		want := words(p.stock)
		require.NotEmpty(t, want)
		require.Equal(t, want, words(p.ours), get)
	}
}
