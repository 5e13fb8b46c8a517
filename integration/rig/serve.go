package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// The resources of testdata/crd.yaml.
var (
	CRDs    = apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions")
	Widgets = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}
)

// Server is a running apiserver.
type Server struct {
	*Process
	Kubeconfig string
	Config     *rest.Config
	Client     *dynamic.DynamicClient
}

// Run starts a program, which ends with the test and must show no data race.
func Run(t testing.TB, program string, args ...string) *Process {
	t.Helper()
	return RunCommand(t, exec.Command(program, args...))
}

// RunCommand is Run for a command that needs more than arguments.
func RunCommand(t testing.TB, command *exec.Cmd) *Process {
	t.Helper()
	p, err := Spawn(command)
	require.NoError(t, err)
	t.Cleanup(func() {
		p.Kill()
		require.NotContains(t, p.Stderr.String(), "DATA RACE")
		require.NotContains(t, p.Stderr.String(), "panic")
	})
	return p
}

// Serve runs "freshet serve" on a data directory, and waits until it is ready.
func Serve(t testing.TB, dir string, flags ...string) *Server {
	t.Helper()
	args := append([]string{"serve", "--data-dir", dir, "--listen", "127.0.0.1:0"}, flags...)
	server, err := Connect(Run(t, Command(t, "cmd/freshet"), args...), dir)
	require.NoError(t, err)
	return server
}

// Connect waits until a server has said that it is ready.
func Connect(p *Process, dir string) (s *Server, err error) {
	if err := p.Await(func() bool { return strings.Contains(p.Stdout.String(), "kubectl --kubeconfig") }); err != nil {
		return nil, err
	}
	s = &Server{Process: p, Kubeconfig: filepath.Join(dir, "kubeconfig")}
	return s, s.connect()
}

func (s *Server) connect() (err error) {
	s.Config, err = clientcmd.BuildConfigFromFlags("", s.Kubeconfig)
	if err != nil {
		return err
	}
	s.Config.QPS = -1
	s.Client, err = dynamic.NewForConfig(s.Config)
	return err
}

// Raw returns a client for any path, without a timeout of its own.
func (s *Server) Raw() rest.Interface {
	client, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(s.Config))
	if err != nil {
		panic(err) // The same config has given a client before.
	}
	return client
}

// WidgetCRD reads testdata/crd.yaml.
func WidgetCRD() (*unstructured.Unstructured, error) {
	text, err := os.ReadFile(Path("testdata", "crd.yaml"))
	if err != nil {
		return nil, err
	}
	crd := &unstructured.Unstructured{}
	return crd, yaml.Unmarshal(text, &crd.Object)
}

// InstallWidgets creates their CRD, and returns a client for the default namespace.
func (s *Server) InstallWidgets(t testing.TB) dynamic.ResourceInterface {
	t.Helper()
	crd, err := WidgetCRD()
	require.NoError(t, err)
	_, err = s.Client.Resource(CRDs).Create(t.Context(), crd, metav1.CreateOptions{})
	require.NoError(t, err)
	return s.Widgets(t)
}

// Widgets waits until they are served, and returns a client for the default namespace.
func (s *Server) Widgets(t testing.TB) dynamic.ResourceInterface {
	t.Helper()
	widgets := s.Client.Resource(Widgets).Namespace("default")
	fixture.Eventually(t, "widgets are served", func() bool {
		_, unknown := discovery.NewDiscoveryClientForConfigOrDie(s.Config).ServerResourcesForGroupVersion(Widgets.GroupVersion().String())
		_, err := widgets.List(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
		return unknown == nil && err == nil
	})
	return widgets
}

// Widget returns an object to create.
func Widget(name string) *unstructured.Unstructured {
	widget := &unstructured.Unstructured{}
	widget.SetGroupVersionKind(Widgets.GroupVersion().WithKind("Widget"))
	widget.SetName(name)
	return widget
}

// Create creates widgets.
func Create(t testing.TB, widgets dynamic.ResourceInterface, names ...string) {
	t.Helper()
	for _, name := range names {
		_, err := widgets.Create(t.Context(), Widget(name), metav1.CreateOptions{})
		require.NoError(t, err)
	}
}
