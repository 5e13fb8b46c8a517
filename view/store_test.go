package view_test

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

func TestAViewOfAStoreHasEtcdsRevisions(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	proxy := fixture.NewProxy(t, server)
	writer := fixture.Store(t, fixture.Config(server))
	proxied := fixture.Store(t, fixture.Config(proxy.URL))
	source := view.FromStore[pod](proxied)
	before := ready(t, source)
	ids := fixture.Names("ns", 3)
	for n, id := range ids {
		written := fixture.Put(t, writer, id, "")
		listed, meta := before.list(options{})
		require.Equal(t, ids[:n+1], listed, "a consistent read has every write")
		require.Equal(t, written, meta.ResourceVersion)
	}
	fixture.Put(t, writer, "ns/p00000-secret", "hidden=yes")
	_, page := before.list(options{Limit: 1})
	before.Destroy()
	fixture.Put(t, writer, ids[1], "hidden=yes")

	after := ready(t, source)
	second, next := after.list(options{Limit: 1, Continue: page.Continue})
	require.Equal(t, ids[1:], append(second, after.ids(options{Continue: next.Continue})...))
	require.EqualValues(t, 1, *next.RemainingItemCount)
	w := after.watch(options{ResourceVersion: page.ResourceVersion})
	fixture.Expect(t, w, "DELETED "+ids[1])

	// The comparison after a reconnect must not miss what the filter excludes.
	require.Positive(t, proxy.Connections())
	proxy.Cut()
	fixture.Eventually(t, "the view is cut off", func() bool { return proxy.Connections() == 0 })
	fixture.Put(t, writer, "ns/later", "")
	proxy.Mend()
	fixture.Expect(t, w, "ADDED ns/later")
	require.Zero(t, fixture.Metric(t, "freshet_cache_rebuilds_total", "resource="+after.name))
}

type flakyCodec struct {
	runtime.Codec
	up *atomic.Bool
}

func (c flakyCodec) Decode(data []byte, kind *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if !c.up.Load() {
		return nil, nil, errors.New("the key service is down")
	}
	return c.Codec.Decode(data, kind, into)
}

func TestAnUnreadableObjectTurnsOutToBeExcluded(t *testing.T) {
	t.Parallel()
	server := fixture.Etcd(t, 0)
	client := fixture.Client(t, server)
	stored := fixture.Config(server)
	fixture.Load(t, client, []string{"ns/a"}, "")
	fixture.Load(t, client, []string{"ns/secret"}, "hidden=yes")
	var up atomic.Bool
	stored.Codec = flakyCodec{fixture.Codec, &up}
	c := ready(t, view.FromStore[pod](fixture.Store(t, stored)))
	_, err := c.List(t.Context(), nil)
	require.ErrorContains(t, err, "the key service is down")

	up.Store(true)
	fixture.Eventually(t, "the view is whole", func() bool {
		_, err := c.List(t.Context(), nil)
		return err == nil
	})
	require.Equal(t, []string{"ns/a"}, c.ids(options{}))

	// If the object becomes unreadable again, a comparison must not rebuild the view.
	rebuilds := fixture.Metric(t, "freshet_cache_rebuilds_total", "resource="+c.name)
	checks := func(status string) float64 {
		return fixture.Metric(t, "apiserver_storage_consistency_checks_total", "resource="+c.name, "status="+status)
	}
	passed, failed := checks("success"), checks("failure")
	up.Store(false)
	_, meta := c.list(options{})
	fixture.Compact(t, client, fixture.Revision(t, meta.ResourceVersion))
	fixture.Eventually(t, "it is compared", func() bool { return checks("success") > passed || checks("failure") > failed })
	require.Equal(t, failed, checks("failure"))
	require.Equal(t, []string{"ns/a"}, c.ids(options{}))
	require.Equal(t, rebuilds, fixture.Metric(t, "freshet_cache_rebuilds_total", "resource="+c.name))
}
