// Package stock runs a server of custom resources on upstream's storage, in the test's process.
package stock

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/internal/command/server"
)

// Start returns once the server is ready. The server stops with the test.
func Start(t testing.TB, etcdURL string) (config *rest.Config) {
	ready, ended := make(chan *rest.Config, 1), make(chan error, 1)
	opts := server.Options{
		DataDir: t.TempDir(), Listen: "127.0.0.1:0", EtcdPrefix: "/registry", Out: io.Discard,
		Storage: func(getter generic.RESTOptionsGetter) generic.RESTOptionsGetter { return withFinalizers{getter} },
		Ready:   func(config *rest.Config) { ready <- config },
	}
	opts.Etcd.ServerList = []string{etcdURL}
	ctx, stop := context.WithCancel(context.Background())
	go func() { ended <- server.Run(ctx, opts) }()
	select {
	case config = <-ready:
	case err := <-ended:
		stop()
		t.Fatal(err)
	}
	t.Cleanup(func() {
		stop()
		require.NoError(t, <-ended)
	})
	config.QPS = -1
	return config
}

// withFinalizers has deletions add the collector's finalizers, as in a cluster.
type withFinalizers struct{ generic.RESTOptionsGetter }

func (w withFinalizers) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	options, err := w.RESTOptionsGetter.GetRESTOptions(resource, example)
	options.EnableGarbageCollection = true
	return options, err
}
