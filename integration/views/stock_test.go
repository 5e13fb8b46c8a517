package views

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/client-go/dynamic"
	restclient "k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/command/server"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// startStockHost is startHost on upstream's storage.
func startStockHost(t *testing.T) *host {
	h := &host{t: t, etcdURL: rig.Etcd(t, rig.New).URL}
	ready, ended := make(chan *restclient.Config, 1), make(chan error, 1)
	opts := server.Options{
		DataDir: t.TempDir(), Listen: "127.0.0.1:0", EtcdPrefix: "/registry", Out: io.Discard,
		Storage: func(getter generic.RESTOptionsGetter) generic.RESTOptionsGetter { return withFinalizers{getter} },
		Ready:   func(config *restclient.Config) { ready <- config },
	}
	opts.Etcd.ServerList = []string{h.etcdURL}
	ctx, stop := context.WithCancel(context.Background())
	go func() { ended <- server.Run(ctx, opts) }()
	select {
	case h.config = <-ready:
	case err := <-ended:
		stop()
		t.Fatal(err)
	}
	t.Cleanup(func() {
		stop()
		require.NoError(t, <-ended)
	})
	h.config.QPS = -1
	stock := rig.Server{Config: h.config, Client: dynamic.NewForConfigOrDie(h.config)}
	stock.InstallWidgets(t)
	h.widgets = stock.Client.Resource(rig.Widgets).Namespace("ns")
	return h
}

// withFinalizers has deletions add the collector's finalizers, as in a cluster.
type withFinalizers struct{ generic.RESTOptionsGetter }

func (w withFinalizers) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	options, err := w.RESTOptionsGetter.GetRESTOptions(resource, example)
	options.EnableGarbageCollection = true
	return options, err
}

const payloadBytes = 2000

func widgetKey(i int) string { return fmt.Sprintf("/registry/example.com/widgets/ns/v-%04d", i) }

// load stores widgets straight in a stock host's etcd, each with a label of its own.
func (h *host) load(count int) {
	client := fixture.Client(h.t, h.etcdURL)
	for i := range count {
		widget := rig.Widget(fmt.Sprintf("v-%04d", i))
		widget.SetNamespace("ns")
		widget.SetUID(types.UID(fmt.Sprint("uid-", i)))
		widget.SetLabels(map[string]string{"n": fmt.Sprint(i)})
		widget.Object["spec"] = map[string]any{"color": strings.Repeat("x", payloadBytes)}
		text, err := widget.MarshalJSON()
		require.NoError(h.t, err)
		_, err = client.Put(h.t.Context(), widgetKey(i), string(text))
		require.NoError(h.t, err)
	}
}
