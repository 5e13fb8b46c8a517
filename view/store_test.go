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
	server := fixture.Etcd(t, 0)
	proxy := fixture.NewProxy(t, server)
	writer, source := fixture.Store(t, fixture.Config(server)), view.FromStore[pod](fixture.Store(t, fixture.Config(proxy.URL)))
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
	proxy.Cut()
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
	server := fixture.Etcd(t, 0)
	client, stored := fixture.Client(t, server), fixture.Config(server)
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

	// The reverse: a comparison that cannot read it is no reason to rebuild.
	rebuilds := fixture.Metric(t, "freshet_cache_rebuilds_total", "resource="+c.name)
	up.Store(false)
	_, meta := c.list(options{})
	fixture.Compact(t, client, fixture.Revision(t, meta.ResourceVersion))
	fixture.Eventually(t, "it is compared", func() bool {
		return fixture.Metric(t, "apiserver_storage_consistency_checks_total", "resource="+c.name) > 0
	})
	require.Equal(t, []string{"ns/a"}, c.ids(options{}))
	require.Equal(t, rebuilds, fixture.Metric(t, "freshet_cache_rebuilds_total", "resource="+c.name))
}
