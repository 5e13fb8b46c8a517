package server

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/registry/generic"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

func TestMain(m *testing.M) { fixture.Main(m) }

func TestACompactionWaitsForTheOpenCaches(t *testing.T) {
	etcd := fixture.Etcd(t, 0)
	proxy := fixture.NewProxy(t, etcd)
	stores := &Stores{}
	await := keeperConfig(Options{}, stores).AwaitReaders
	getter := stores.Track(generic.RESTOptions{Decorator: freshet.Decorator()}, nil)
	opts, err := getter.GetRESTOptions(fixture.Pods, nil)
	require.NoError(t, err)
	store, destroy := kube137.Decorate(t, opts.Decorator, fixture.Config(proxy.URL))
	fixture.List(t, store, fixture.At("", ""))
	client := fixture.Client(t, etcd)
	cached := func() int64 { return fixture.Revision(t, fixture.List(t, store, fixture.At("0", "")).ResourceVersion) }

	proxy.Delay(50 * time.Millisecond)
	revision := fixture.Load(t, client, []string{"ns/late"}, "")
	await(t.Context(), revision)
	require.Equal(t, revision, cached())

	proxy.Stall()
	await(t.Context(), fixture.Load(t, client, []string{"ns/held"}, ""))
	require.Equal(t, revision, cached(), "a cache that is stuck is not waited for")
	proxy.Mend()

	destroy()
	require.Empty(t, stores.All())
}
