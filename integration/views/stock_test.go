package views

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/integration/stock"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// startStockHost is startHost on upstream's storage.
func startStockHost(t *testing.T) *host {
	h := &host{t: t, etcdURL: rig.Etcd(t, rig.New).URL}
	h.config = stock.Start(t, h.etcdURL)
	server := rig.Server{Config: h.config, Client: dynamic.NewForConfigOrDie(h.config)}
	server.InstallWidgets(t)
	h.widgets = server.Client.Resource(rig.Widgets).Namespace("ns")
	return h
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
