package freshettest

import (
	"context"
	"io"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/command/server"
)

// StartServer starts an apiserver on Freshet that serves only custom resources, as "freshet serve" does. It installs the
// CRDs, and returns a client configuration once they are usable.
//
// The server has no built-in resources and no garbage collector. It accepts any namespace name.
//
// Several servers on one Etcd share their objects, as replicas do. If two CRDs have the same name, the later CRD wins, also
// across servers. Servers that are already running pick up the change shortly after.
//
// The server calls a conversion webhook that has a URL. It ignores a webhook that names a Service, and then converts only
// the apiVersion.
func (e *Etcd) StartServer(t testing.TB, crds ...*apiextensionsv1.CustomResourceDefinition) *rest.Config {
	t.Helper()
	wanted := installable(t, crds)
	config, stop := e.runServer(t)
	// There is no signal that a running server has applied a changed CRD, so start a new server.
	if changed := install(t, config, wanted); changed {
		stop()
		config, _ = e.runServer(t)
	}
	awaitUsable(t, config, wanted)
	return config
}

// runServer returns once the server is ready. It stops with the test, unless stop is called sooner.
func (e *Etcd) runServer(t testing.TB) (config *rest.Config, stop func()) {
	t.Helper()
	ready := make(chan *rest.Config, 1)
	opts := server.Options{
		DataDir: t.TempDir(), Listen: "127.0.0.1:0", EtcdPrefix: keyPrefix, Storage: e.wrap, Out: io.Discard,
		Etcd:  storagebackend.TransportConfig{ServerList: []string{e.URL()}},
		Ready: func(config *rest.Config) { ready <- config },
	}
	ctx, cancel := context.WithCancel(context.Background())
	var err error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		err = server.Run(ctx, opts)
	}()
	stop = func() {
		cancel()
		<-ended
	}
	t.Cleanup(stop)

	select {
	case config = <-ready:
	case <-ended:
		t.Fatalf("freshettest: starting the server: %v", err)
	case <-time.After(timeout):
		t.Fatal("freshettest: the server did not get ready")
	}
	config.QPS = -1
	return config, stop
}

func (e *Etcd) wrap(inner generic.RESTOptionsGetter) generic.RESTOptionsGetter {
	return e.stores.Track(freshet.Wrap(inner), nil)
}
