package freshet_test

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/server/egressselector"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

type auditedStore struct{ apistorage.Interface }

func audited(config *storagebackend.ConfigForResource, prefix string, key func(runtime.Object) (string, error),
	newObject, newList func() runtime.Object, attrs apistorage.AttrFunc, triggers apistorage.IndexerFuncs, indexers *cache.Indexers,
) (apistorage.Interface, factory.DestroyFunc, error) {
	store, destroy, err := freshet.Decorator()(config, prefix, key, newObject, newList, attrs, triggers, indexers)
	return auditedStore{store}, destroy, err
}

func TestWrapKeepsAndNamesADecoratorOfTheUsersOwn(t *testing.T) {
	var log fixture.Log
	log.Capture(t)
	opts, err := freshet.Wrap(generic.RESTOptions{Decorator: audited}).GetRESTOptions(fixture.Pods, nil)
	require.NoError(t, err)
	require.Contains(t, log.String(), "freshet_test.audited")
	store, _ := kube137.Decorate(t, opts.Decorator, fixture.Config(fixture.Etcd(t, 0)))
	require.IsType(t, auditedStore{}, store)
}

func TestASecondWrapLosesNoOption(t *testing.T) {
	t.Parallel()
	private := freshet.WithPrivateObjects(fixture.Pods)
	opts, err := freshet.Wrap(freshet.Wrap(generic.RESTOptions{}, private)).GetRESTOptions(fixture.Pods, nil)
	require.NoError(t, err)
	store, _ := kube137.Decorate(t, opts.Decorator, fixture.Config(fixture.Etcd(t, 0)))
	fixture.Put(t, store, "ns/a", "")
	require.IsType(t, fixture.NewPod(), (<-fixture.Watch(t, store, fixture.WatchList("")).ResultChan()).Object)

	_, err = freshet.Wrap(freshet.Wrap(generic.RESTOptions{}), private).GetRESTOptions(fixture.Pods, nil)
	require.ErrorContains(t, err, "pods is on Freshet already")
}

func TestOnlyTheStoresOfOneWrapShareAnEgressDialer(t *testing.T) {
	t.Parallel()
	// Each network has its own etcd, at one address.
	const address = "http://127.0.0.1:1"
	network := func(id string) (*storagebackend.ConfigForResource, *atomic.Int64) {
		server := fixture.Etcd(t, 0)
		fixture.Load(t, fixture.Client(t, server), []string{id}, "")
		config, clients := fixture.Config(address), &atomic.Int64{}
		config.Transport.EgressLookup = func(egressselector.NetworkContext) (utilnet.DialFunc, error) {
			clients.Add(1)
			return func(ctx context.Context, _, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "tcp", strings.TrimPrefix(server, "http://"))
			}, nil
		}
		return config, clients
	}
	decorator := freshet.Decorator()
	for _, id := range []string{"ns/red", "ns/blue"} {
		config, clients := network(id)
		opts, err := freshet.Wrap(generic.RESTOptions{}).GetRESTOptions(fixture.Pods, nil)
		require.NoError(t, err)
		for range 10 {
			store, _ := kube137.Decorate(t, opts.Decorator, config)
			require.Equal(t, []string{id}, fixture.IDs(fixture.List(t, store, fixture.At("", ""))))
		}
		require.EqualValues(t, 3, clients.Load())
		store, _ := kube137.Decorate(t, decorator, config)
		require.Equal(t, []string{id}, fixture.IDs(fixture.List(t, store, fixture.At("", ""))))
	}
}
