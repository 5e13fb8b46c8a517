package freshettest

import (
	"context"
	"io"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/command/server"
)

// StartServer starts an apiserver on Freshet that serves custom resources and
// nothing else, as "freshet serve" does. It returns once the CRDs can be used.
//
// It has no namespaces, so any name will do for one, and it collects no garbage.
// Several servers on one Etcd share their objects, as replicas do.
func (e *Etcd) StartServer(t testing.TB, crds ...*apiextensionsv1.CustomResourceDefinition) *rest.Config {
	t.Helper()
	ready := make(chan *rest.Config, 1)
	opts := server.Options{
		DataDir: t.TempDir(), Listen: "127.0.0.1:0", EtcdPrefix: keyPrefix, Storage: e.wrap, Out: io.Discard,
		Etcd:  storagebackend.TransportConfig{ServerList: []string{e.URL()}},
		Ready: func(config *rest.Config) { ready <- config },
	}
	ctx, stop := context.WithCancel(context.Background())
	var err error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		err = server.Run(ctx, opts)
	}()
	t.Cleanup(func() {
		stop()
		<-ended
	})

	var config *rest.Config
	select {
	case config = <-ready:
	case <-ended:
		t.Fatalf("freshettest: starting the server: %v", err)
	case <-time.After(patience):
		t.Fatal("freshettest: the server did not get ready")
	}
	config.QPS = -1
	install(t, config, crds)
	return config
}

func (e *Etcd) wrap(inner generic.RESTOptionsGetter) generic.RESTOptionsGetter {
	wrapped := freshet.Wrap(inner)
	return getter(func(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
		opts, err := wrapped.GetRESTOptions(resource, example)
		opts.Decorator = e.track(opts.Decorator, nil)
		return opts, err
	})
}
