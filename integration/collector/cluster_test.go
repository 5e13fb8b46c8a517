// Package collector runs Kubernetes' garbage collector in the test's process, in front of views and of stored resources.
// It is a module of its own, so that nothing else depends on k8s.io/kubernetes.
package collector

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/freshettest"
	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/integration/stock"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestMain(m *testing.M) {
	fixture.Quiet()
	m.Run()
}

var (
	viewed = schema.GroupVersionResource{Group: "view.example.com", Version: "v1", Resource: "gadgets"}
	stored = schema.GroupVersionResource{Group: "stored.example.com", Version: "v1", Resource: "gadgets"}
)

// cluster is a server of custom resources, on upstream's storage.
type cluster struct {
	config *rest.Config
	etcd   string
}

func startCluster(t *testing.T) cluster {
	c := cluster{etcd: rig.Etcd(t, rig.New).URL}
	c.config = stock.Start(t, c.etcd)
	for _, crd := range freshettest.ReadCRDs(t, "testdata/groups.yaml") {
		_, err := clientset.NewForConfigOrDie(c.config).ApiextensionsV1().CustomResourceDefinitions().Create(t.Context(), crd, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	(&rig.Server{Config: c.config, Client: dynamic.NewForConfigOrDie(c.config)}).InstallWidgets(t)
	return c
}

// fleet is shared by many tests, each in namespaces of its own.
type fleet struct {
	home, remote cluster
	// twins serves the stored gadgets.
	twins gadgets.Server
}

func startFleet(t *testing.T) fleet {
	f := fleet{home: startCluster(t), remote: startCluster(t)}
	f.twins = gadgets.Serve(t, gadgets.Stored(t, stored.Group, f.home.etcd))
	return f
}

// aggregator sends the requests for one group to that group's server, and all others to a cluster.
type aggregator struct {
	host  backend
	group string

	// mu is held while the server is away, so that requests wait for its successor.
	mu     sync.RWMutex
	server backend
	// watches ends the group's open watches.
	watches      context.Context
	breakWatches context.CancelFunc
}

type backend struct {
	address   string
	transport http.RoundTripper
}

func backendOf(t *testing.T, config *rest.Config) backend {
	address, err := url.Parse(config.Host)
	require.NoError(t, err)
	transport, err := rest.TransportFor(config)
	require.NoError(t, err)
	return backend{address.Host, transport}
}

// replace holds the group's requests while next runs, and breaks its watches.
func (a *aggregator) replace(next func() backend) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.breakWatches != nil {
		a.breakWatches()
	}
	a.watches, a.breakWatches = context.WithCancel(context.Background())
	a.server = next()
}

// client is that of a user. patchDelay stands for a rate limit, under which dependents are orphaned one by one.
// Every other thing waits four times as long, so that either side can be done first.
func (a *aggregator) client(user string, patchDelay time.Duration) *rest.Config {
	return &rest.Config{Host: "https://" + a.host.address, QPS: -1, WarningHandler: rest.NoWarnings{}, Transport: roundTripper(func(req *http.Request) (*http.Response, error) {
		if req.Method == http.MethodPatch && strings.Contains(req.URL.Path, "/"+thingPrefix) {
			time.Sleep(patchDelay * time.Duration(1+req.URL.Path[len(req.URL.Path)-1]%2*3))
		}
		if !strings.HasPrefix(req.URL.Path, "/apis/"+a.group+"/") {
			return a.host.transport.RoundTrip(req)
		}
		return a.forward(req, user)
	})}
}

func (a *aggregator) forward(req *http.Request, user string) (*http.Response, error) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	req = req.Clone(req.Context())
	req.URL.Host, req.Host = a.server.address, a.server.address
	req.Header.Set("X-Remote-User", user)
	resp, err := a.server.transport.RoundTrip(req)
	if err == nil && req.URL.Query().Has("watch") {
		resp.Body = rig.EndQuietly(a.watches, resp.Body)
	}
	return resp, err
}

type roundTripper func(*http.Request) (*http.Response, error)

func (r roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return r(req) }
