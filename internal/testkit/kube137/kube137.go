// Package kube137 is the test support that compiles only against k8s.io/apiserver v0.37.
package kube137

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/registry/generic"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	suite "k8s.io/apiserver/pkg/storage/testing"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/internal/testkit/conformance"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// Decorate builds a store of pods as a registry does, and waits until it is ready.
func Decorate(t testing.TB, decorator generic.StorageDecorator, config *storagebackend.ConfigForResource) (apistorage.Interface, func()) {
	t.Helper()
	store, destroy, err := decorator(config, "/pods", fixture.Key, fixture.NewPod, fixture.NewPodList, fixture.Attrs, nil, nil)
	require.NoError(t, err)
	t.Cleanup(destroy)
	fixture.Eventually(t, "the store is ready", func() bool { return store.ReadinessCheck() == nil })
	return store, destroy
}

// Conformance is that release's suite.
var Conformance = conformance.Release{
	Raw:    func(store *etcd3.Store) apistorage.Interface { return store },
	Cached: func(cache *cacher.Cacher, _ *etcd3.Store) apistorage.Interface { return cache },
	Tests: []conformance.Test{
		{Name: "Get", Layers: conformance.Both, Run: conformance.Plain(suite.RunTestGet)},
		{Name: "WatchDeleteEventObjectHaveLatestRV", Layers: conformance.Both, Run: conformance.Plain(suite.RunTestWatchDeleteEventObjectHaveLatestRV)},
	},
}
