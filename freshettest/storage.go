package freshettest

import (
	"context"
	"path"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/command/server"
)

// RESTOptions returns the options for one resource's registry, with Freshet's storage on this etcd. The store is ready when
// the registry's CompleteWithOptions returns, and is destroyed when the test ends.
func (e *Etcd) RESTOptions(t testing.TB, resource schema.GroupResource, codec runtime.Codec, opts ...freshet.Option) generic.RESTOptions {
	options, _ := e.RESTOptionsGetter(t, codec, opts...).GetRESTOptions(resource, nil) // It cannot fail.
	return options
}

// RESTOptionsGetter returns a getter that provides [Etcd.RESTOptions] for any resource.
func (e *Etcd) RESTOptionsGetter(t testing.TB, codec runtime.Codec, opts ...freshet.Option) generic.RESTOptionsGetter {
	config := storagebackend.NewDefaultConfig(keyPrefix, codec)
	config.Transport.ServerList = []string{e.URL()}
	config.CompactionInterval = 0
	getter := server.GetterFunc(func(resource schema.GroupResource, _ runtime.Object) (generic.RESTOptions, error) {
		return generic.RESTOptions{
			StorageConfig:           config.ForResource(resource),
			Decorator:               freshet.Decorator(opts...),
			ResourcePrefix:          path.Join("/", resource.Group, resource.Resource),
			DeleteCollectionWorkers: 1,
		}, nil
	})
	return e.stores.Track(getter, func(store *server.Store) error {
		t.Cleanup(store.Destroy)
		ready := func(context.Context) (bool, error) { return store.ReadinessCheck() == nil, nil }
		_ = wait.PollUntilContextTimeout(context.Background(), time.Millisecond, timeout, true, ready)
		return store.ReadinessCheck()
	})
}

const keyPrefix = "/registry"
